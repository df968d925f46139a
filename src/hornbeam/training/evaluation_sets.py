"""The user's evaluation sets, and which of them may decide when a fit stops."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hornbeam.data.batches.table import BatchTable, batches_of, in_memory
from hornbeam.runtime.arrays import Array
from hornbeam.training.problem import Examples, Problem
from hornbeam.training.row_hashes import row_hashes, stirred
from hornbeam.training.subsets import positions_of

_HASHED_COLUMNS = 16
_COMPARED_COLUMNS = 64
_MIN_SINGLE_MATCHES = 6
_MAX_OVERLAP = 0.25
_SAMPLE_ROWS = 1_000
_MIN_COMPARED_VALUES = 10
# Of two samples' distribution functions, the greatest difference that counts as the same scale.
_MAX_DISTANCE = 0.45
_CRITICAL_VALUE = 1.95  # of that difference, at a significance level of 0.001
_MAX_GAP_RANGES = 3
_MIN_CORRELATION_SLOPE = 0.8


@dataclass(frozen=True)
class EvaluationSets:
    """All sets are reported. ``stopping_name`` names the one that decides, if any may."""

    by_name: Mapping[str, Examples] = field(default_factory=dict)
    stopping_name: str | None = None
    notices: tuple[str, ...] = ()

    @property
    def stopping_set(self) -> Examples | None:
        return None if self.stopping_name is None else self.by_name[self.stopping_name]


def _get_sample_rows(examples: Examples) -> Array:
    """This worker's part of an evenly spaced sample."""
    step = 1 + examples.target.total_rows // _SAMPLE_ROWS
    return np.flatnonzero(positions_of(examples.target) % step == 0)


def _hash_rows(examples: Examples) -> Array:
    hashes = np.empty(examples.target.n_rows, np.uint64)
    for rows, batch in batches_of(examples.table):
        hashes[rows] = row_hashes(batch, _HASHED_COLUMNS, np.float32)
    return stirred(hashes, examples.target.values[0])


def _is_contained(part: Examples, whole: Examples) -> bool:
    """Whether many rows of the first set are in the second, and not by chance."""
    peers, part_rows = whole.target.peers, _get_sample_rows(part)

    def count_matches(own_probes: Array, values: Array) -> Array:
        probes, values = np.concatenate(peers.gather(own_probes)), np.sort(values)
        counts = np.searchsorted(values, probes, "right") - np.searchsorted(values, probes)
        return np.sum(peers.gather(counts), axis=0)

    # Targets alone often settle it, which saves a pass over the table.
    targets = part.target.values[0][part_rows]
    if np.mean(count_matches(targets, whole.target.values[0]) > 0) <= _MAX_OVERLAP:
        return False
    whole_hashes, part_hashes = _hash_rows(whole), _hash_rows(part)
    whole_counts = count_matches(part_hashes[part_rows], whole_hashes)
    part_counts = count_matches(part_hashes[part_rows], part_hashes)
    # A new row matches by chance as often as a row of the whole set matches another one.
    chance = np.mean(count_matches(whole_hashes[_get_sample_rows(whole)], whole_hashes) > 1)
    if np.mean(whole_counts > 0) > chance + _MAX_OVERLAP:
        return True
    # Where most rows repeat, chance would give unequal counts, and some rows no match at all.
    has_single_matches = np.count_nonzero(whole_counts == 1) >= _MIN_SINGLE_MATCHES
    is_subset = has_single_matches and (part_counts <= whole_counts).all()
    return bool(is_subset or np.mean(whole_counts == part_counts) > 0.5)


def _gather_sorted_columns(examples: Examples, columns: list[int]) -> list[Array]:
    """Sorted column by column, so that no row travels between workers."""
    table = examples.table.take(_get_sample_rows(examples))
    everyone = examples.target.peers.gather([np.sort(table.column(index)) for index in columns])
    joined = (np.sort(np.concatenate(parts)) for parts in zip(*everyone, strict=True))
    return [values[np.isfinite(values)] for values in joined]


def _differs(trained: Array, given: Array, min_distance: float) -> bool:
    """A Kolmogorov-Smirnov test of two sorted samples, for a distance above ``min_distance``."""
    points = np.concatenate([trained, given])
    shares = [np.searchsorted(each, points, "right") / len(each) for each in (trained, given)]
    chance = _CRITICAL_VALUE * np.sqrt(1 / len(trained) + 1 / len(given))
    return bool(abs(shares[0] - shares[1]).max() > max(min_distance, chance))


def _is_far_outside(trained: Array, given: Array) -> bool:
    gap = max(given[0] - trained[-1], trained[0] - given[-1])
    return bool(gap > _MAX_GAP_RANGES * (trained[-1] - trained[0]))


def _is_scaler_output(examples: Examples, index: int, sample: Array) -> bool:
    """Whether a column, with this ``sample``, is exactly centred or exactly reaches 1."""
    if isinstance(examples.table, BatchTable):  # a Pipeline passes its rows in memory
        return False
    is_centred = abs(sample.mean()) < 0.2 * sample.std()
    if not (is_centred or abs(sample).max() <= 1):  # which saves reading the whole column
        return False
    values = examples.table.column(index)
    values = values[np.isfinite(values)]
    extent, mean = abs(values).max(), values.mean(dtype=np.float64)
    return bool(abs(mean) < 1e-7 * extent or abs(extent - 1) < 1e-6)


def _correlate_with_target(examples: Examples, columns: list[int]) -> tuple[Array, int]:
    """Each column's correlation with the target in a sample, and the sample's size."""
    sample = examples.take(_get_sample_rows(examples))
    values = [sample.target.values[0], *map(in_memory(sample.table).column, columns)]
    with warnings.catch_warnings(action="ignore"):  # about a constant column
        correlations = np.corrcoef(np.nan_to_num(values, posinf=0, neginf=0))[0, 1:]
    return np.nan_to_num(correlations), sample.target.n_rows


def _find_rotated_column(
    training: Examples, evaluation: Examples, columns: list[int]
) -> int | None:
    """A rotation such as PCA can keep each column's scale, but not its relation to the target."""
    if isinstance(evaluation.table, BatchTable):
        return None
    expected, training_rows = _correlate_with_target(training, columns)
    actual, evaluation_rows = _correlate_with_target(evaluation, columns)
    signal = expected @ expected - len(columns) / training_rows
    error = np.sqrt(expected @ expected * (1 / training_rows + 1 / evaluation_rows))
    is_rotated = actual @ expected < _MIN_CORRELATION_SLOPE * signal - 3 * error
    return columns[abs(actual - expected).argmax()] if is_rotated else None


def _find_shifted_column(problem: Problem, evaluation: Examples) -> int | None:
    """A column whose scale shows that the evaluation set missed a transformation."""
    numbers = [index for index, each in enumerate(problem.schema.columns) if each.kind == "number"]
    numbers = numbers[:: 1 + len(numbers) // _COMPARED_COLUMNS]
    columns = (_gather_sorted_columns(each, numbers) for each in (problem.examples, evaluation))
    samples = {
        index: (trained, given)
        for index, trained, given in zip(numbers, *columns, strict=True)
        if np.count_nonzero(np.diff(trained)) >= _MIN_COMPARED_VALUES and len(given)
    }
    different = [index for index, pair in samples.items() if _differs(*pair, 0)]
    shifted = [index for index in different if _differs(*samples[index], _MAX_DISTANCE)]
    if far := [index for index in shifted if _is_far_outside(*samples[index])]:
        return far[0]
    if 2 * len(shifted) > len(samples):
        return shifted[0]
    # Drift moves a few of the columns that a scaler wrote, and bypassing it moves most of them.
    scaled = [
        index
        for index, (trained, _) in samples.items()
        if _is_scaler_output(problem.examples, index, trained)
    ]
    unscaled = [index for index in scaled if index in different]
    if 2 * len(unscaled) > len(scaled):
        return unscaled[0]
    return _find_rotated_column(problem.examples, evaluation, scaled) if len(scaled) > 1 else None


def choose_stopping_set(problem: Problem, sets: Mapping[str, Examples]) -> EvaluationSets:
    """The last set decides, unless it holds training rows or is on another scale."""
    params = problem.params
    notices: list[str] = []
    is_automatic = params.n_estimators == "auto" and "n_rounds" not in (params.plan or {})
    if not (is_automatic or params.early_stopping_rounds):
        return EvaluationSets(sets)
    if problem.options.rules_version == 1:
        return EvaluationSets(sets, next(reversed(list(sets)), None))
    for name in reversed(list(sets)):
        # The set may be part of the training rows, or hold them beside rows of weight zero.
        smaller, larger = sorted(
            [sets[name], problem.examples], key=lambda each: each.target.total_rows
        )
        if _is_contained(smaller, larger):
            continue
        # Later rows are expected to drift.
        column = (
            None if problem.dataset.time is not None else _find_shifted_column(problem, sets[name])
        )
        if column is None:
            return EvaluationSets(sets, name, tuple(notices))
        notices.append(
            f"eval_set {name!r} does not decide when to stop: column "
            f"{problem.schema.names[column]!r} differs too much from that of X. A Pipeline "
            "does not transform eval_set: pass X_val and y_val with "
            "Pipeline(transform_input=['X_val']). If these are later rows, pass time="
        )
    if sets and not (notices or is_automatic):
        notices.append("early_stopping_rounds has no effect: eval_set holds only training rows")
    return EvaluationSets(sets, None, tuple(notices))
