"""What a fit must have in common with a checkpoint to resume from it, by name.

Nothing here depends on how the rows are divided among batches or workers.
"""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hornbeam.data.batches.table import batches_of
from hornbeam.data.bins import Bins
from hornbeam.data.columns import Column
from hornbeam.data.hashed import HashedColumn
from hornbeam.params import PARAMETERS
from hornbeam.planner.state import NODE
from hornbeam.runtime.arrays import Array
from hornbeam.training.problem import Examples, Problem
from hornbeam.training.record import FUNCTION_PREFIX, applied, record
from hornbeam.training.row_hashes import row_hashes, stirred
from hornbeam.training.subsets import positions_of, units_of

_COLUMN_KEYS = (
    "name", "kind", "categories", "special_values", "special_labels", "single_precision", "knots",
    "blank",
)  # fmt: skip


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _describe_rows(examples: Examples, **vectors: Array | None) -> dict[str, str]:
    """For each argument, a sum over the rows of a hash of their values and position."""
    target = examples.target
    positions = positions_of(target)
    batches = batches_of(examples.table)
    sums = {"X": sum(int(stirred(row_hashes(each), positions[at]).sum()) for at, each in batches)}
    groups = None if target.groups is None else units_of(target)
    places = stirred(np.zeros(target.n_rows, np.uint64), positions)
    vectors |= {"y": target.values, "offset": examples.offset, "groups": groups}
    for name, lines in vectors.items():
        rows = () if lines is None else np.atleast_2d(lines)
        sums[name] = int(functools.reduce(stirred, rows, places).sum()) if len(rows) else 0
    everyone = target.peers.gather(sums)
    return {name: str(sum(each[name] for each in everyone) % 2**64) for name in sums}


def _describe_parameters(problem: Problem) -> dict[str, str]:
    params, is_released = problem.params, problem.options.rules_version == 1
    # Version 1 left out parameters that do not act, even if they were spelt out.
    values = applied(replace(params, given=frozenset()) if is_released else params)
    values |= {"members": params.members, "plan": None if is_released else params.plan}
    if params.n_estimators == "auto":  # a default that is spelt out is no longer chosen
        values = {name: values[name] for name in values.keys() & (params.given | {"objective"})}
    else:
        values["n_estimators"] = "any number"
    values.setdefault("n_estimators", "auto")
    return {
        name: json.dumps(values.get(name), default=str).replace(f'"{FUNCTION_PREFIX}', '"')
        for name in PARAMETERS
    }


def _describe_columns(columns: Sequence[Column]) -> str:
    """Saved checkpoints hold a digest of this text, so it must not follow the class's fields."""
    texts = []
    for column in columns:
        is_hashed = isinstance(column, HashedColumn)
        fields = (
            f"{key}={getattr(column, key)!r}" for key in _COLUMN_KEYS + ("hashes",) * is_hashed
        )
        texts.append(f"{'HashedColumn' if is_hashed else 'Column'}({', '.join(fields)})")
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def describe_inputs(
    problem: Problem, evaluations: Mapping[str, Examples], init_model_file: bytes
) -> dict[str, str]:
    """The arguments of the call."""
    dataset = problem.dataset
    time = None if dataset.time is None else dataset.keys["time"][0].values.astype(np.float64)
    described = _describe_rows(problem.examples, sample_weight=dataset.weights, time=time)
    described["X"] += _digest(_describe_columns(problem.schema.columns).encode())
    described["y"] += _digest(repr(problem.classes).encode())
    sets = [
        (name, _describe_rows(each, weights=each.target.weights))
        for name, each in evaluations.items()
    ]
    described["eval_set"] = _digest(repr(sets).encode())
    described["init_model"] = _digest(init_model_file)
    return described | _describe_parameters(problem)


def describe_setup(problem: Problem, bins: Bins) -> dict[str, str]:
    """What was worked out from those arguments before the first round."""
    described = {
        "the bins": _digest(bins.start.tobytes(), bins.values.tobytes()),
        "the layout of a tree": str(NODE.descr),
    }
    if problem.options.rules_version > 1:  # version 1 recorded its settings in another form
        settings = json.dumps(record(problem) | {"n_estimators": None})
        described["the settings chosen"] = _digest(settings.encode())
    return described
