"""Flags that several commands share."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from hornbeam.cli.file_options import DecimalMark, FileOptions, PercentScale
from hornbeam.params import OBJECTIVES, PARAMETERS

Output = Annotated[Path, Parameter(alias="-o")]
_COLUMNS = Group.create_ordered("Columns")
_READING = Group.create_ordered("Reading files")
_POINTS = Group.create_ordered("Scorecard")
_TRAINING = Group.create_ordered("Model parameters")


@Parameter(name="*", group=_COLUMNS)
@dataclass(frozen=True, kw_only=True)
class Truth:
    target: tuple[str, ...] = ()
    """The column to predict. Repeat the flag for several. A LibSVM file's label is the default."""
    weight: str | None = None
    """The column of row weights."""
    offset: tuple[str, ...] = ()
    """The column that is added to the margin, such as log exposure; one for each output."""
    groups: str | None = None
    """The column of query ids, or of ids whose rows a hold-out keeps together."""


@Parameter(name="*", group=_COLUMNS)
@dataclass(frozen=True, kw_only=True)
class Roles(Truth):
    time: str | None = None
    """The column that orders the rows, so that a hold-out is the latest ones."""
    ignore: Annotated[tuple[str, ...], Parameter(alias="--id")] = ()
    """Columns that are not features, such as ids."""
    numeric: tuple[str, ...] = ()
    """Columns of numbers, though written like codes: 007."""
    keep_class: tuple[str, ...] = ()
    """A value of the target that is a class, though it looks like a missing value: NA or None."""


@Parameter(name="*", group=_COLUMNS)
@dataclass(frozen=True, kw_only=True)
class Scoring:
    id: tuple[str, ...] = ()
    """Columns to copy to the output."""
    offset: tuple[str, ...] = ()
    """The column that is added to the margin; one for each output."""
    verbatim: bool = False
    """Write text to CSV unchanged, even if a spreadsheet would run it as a formula."""


@Parameter(name="*", group=_READING)
@dataclass(frozen=True, kw_only=True)
class Reading:
    delimiter: str | None = None
    """What separates the fields. By default a comma, semicolon, tab or bar, as the header shows."""
    encoding: str | None = None
    """The encoding if it is not UTF-8, such as cp1252, cp949 or utf-16."""
    decimal: DecimalMark | None = None
    """The decimal mark, for numbers such as 1.234 in a file whose other cells do not show it."""
    date_format: str | None = None
    """How dates that are not ISO 8601 are written, such as %d/%m/%Y."""
    min_year: int | None = None
    """The earliest year that two digits can mean: with 1930, 30 is 1930 and 29 is 2029."""
    percent: PercentScale | None = None
    """Whether 12% is 12 or 0.12 in a file that has no percent sign, if the other file has one."""
    sheet: str | None = None
    """The sheet of a workbook, if several have the columns."""
    na_values: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()
    """Text that means a missing value, in any column. Repeat the flag for several."""
    saved: Annotated[FileOptions, Parameter(parse=False)] = dataclasses.field(
        default_factory=FileOptions
    )

    def with_saved(self, file_options: Mapping[str, Any]) -> "Reading":
        """Apply a model's ``file_options`` where no flag was given.

        The others stay in ``saved``, as defaults that a file's own content overrides.
        """
        saved = FileOptions.from_json(file_options)
        return dataclasses.replace(
            self,
            saved=saved,
            min_year=saved.min_year if self.min_year is None else self.min_year,
            percent=self.percent or saved.percent,
            na_values=self.na_values or tuple(saved.na_values),
        )

    def get_encoding(self) -> str | None:
        return self.encoding or self.saved.encoding


@Parameter(name="*", group=_POINTS)
@dataclass(frozen=True, kw_only=True)
class Scale:
    points: float | None = None
    """The score at the base odds. Default: 600."""
    odds: float | None = None
    """The base odds of good to bad. Default: 50."""
    pdo: float | None = None
    """The points that double the odds. Default: 20."""
    bad_label: str | None = None
    """The label of the bad outcome, unless it is 1 or true."""
    oversampling: float | None = None
    """How much the training rows tilt towards bads: 10 if one good in ten was kept."""


# Where the reference speaks of Python objects.
_MEANINGS = {"objective": "The loss. By default it follows from the target."}
_SPELLINGS = {
    "objective": ", ".join(OBJECTIVES),
    "metric": "names, such as `auc,log_loss`",
    "class_weight": "`balanced`, or pairs such as `good=1,bad=5`",
    "special_values": "codes such as `age=998,999,income=-1`, or a CSV file of column, code, label",
    "monotone_constraints": "pairs such as `age=-1,debt=1`",
    "interaction_constraints": "a list such as `age,income`; repeat the flag for each list",
    "random_state": "an integer, 0 or more",
}


def _flag(field: dataclasses.Field[Any]) -> tuple[str, Any, None]:
    meaning = _MEANINGS.get(field.name, field.metadata["meaning"])
    values = _SPELLINGS.get(field.name, field.metadata["values"].description)
    if field.type in (bool, bool | None):
        parameter = Parameter(help=meaning, negative=f"--no-{field.name.replace('_', '-')}")
        return field.name, Annotated[bool | None, parameter], None
    usual = field.default if isinstance(field.default, tuple) else [field.default]
    default = "".join(f" Default: {each}." for each in usual if each is not None)
    parameter = Parameter(help=f"{meaning} Takes {values}.{default}", metavar="VALUE")
    return field.name, Annotated[list[str] | None, parameter], None


_CONFIG = Parameter(help="A TOML file of the parameters below. Flags override it.")
Flags: Any = Parameter(name="*", group=_TRAINING)(
    dataclasses.make_dataclass(
        "Flags",
        [("config", Annotated[Path | None, _CONFIG], None), *map(_flag, PARAMETERS.values())],
        # Python 3.11 would say "types", and Cyclopts skips the standard library's classes.
        namespace={"__module__": __name__},
        frozen=True,
        kw_only=True,
    )
)
