"""Writes parameters.md from `hornbeam.params`. Run it with `make docs`."""

import dataclasses
from pathlib import Path
from typing import Any

from hornbeam.params import CONTRADICTIONS, ONLY_WITH, PARAMETERS

PAGE = Path(__file__).with_name("parameters.md")
INTRODUCTION = """\
# Parameters

<!-- Written by `make docs` from src/hornbeam/params.py. Edit that file, not this page. -->

`Regressor`, `Classifier`, `Ranker` and `train` all take these by keyword. `None` leaves one unset.
The defaults shown are those of a plain fit: with `n_estimators="auto"` the library may choose other
values for what is unset (see [Training](training.md)). A column is given by name or by position.
"""
# Each section starts at a parameter and runs to the start of the next.
SECTIONS = {
    "n_estimators": "Task",
    "learning_rate": "Trees",
    "sampling": "Sampling",
    "boosting": "Boosting",
    "categorical_features": "Columns",
    "device": "Running",
}


def row(name: str, field: dataclasses.Field[Any]) -> str:
    default = "" if field.default in (None, ()) else f"`{field.default!r}`".replace("'", "")
    meaning = field.metadata["meaning"]
    if name in ONLY_WITH:
        other, allowed = ONLY_WITH[name]
        meaning += f" Only when `{other}` is {' or '.join(f'`{each}`' for each in allowed)}."
    return f"| `{name}` | {default} | {field.metadata['values'].description} | {meaning} |"


def render() -> str:
    lines = INTRODUCTION.splitlines()
    for name, field in PARAMETERS.items():
        if name in SECTIONS:
            lines += ["", f"## {SECTIONS[name]}", ""]
            lines += ["| Parameter | Default | Takes | Meaning |", "|---|---|---|---|"]
        lines.append(row(name, field))
    lines += ["", "## Refused combinations", ""]
    lines += ["A parameter that is changed where it would not act is refused. So are these:", ""]
    lines += [f"- {reason}." for _, reason in CONTRADICTIONS]
    lines += ["", "## Other libraries' names", ""]
    lines += ["These are refused with a pointer to the nearest parameter here.", ""]
    lines += ["| Here | Elsewhere |", "|---|---|"]
    for name, field in PARAMETERS.items():
        if aliases := field.metadata["aliases"]:
            lines.append(f"| `{name}` | {', '.join(f'`{alias}`' for alias in aliases)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
