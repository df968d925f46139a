"""Detects a last row of totals by its values, so that the language of its label is irrelevant."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.arrow import from_numpy, match_cells, to_numpy, try_cast
from hornbeam.cli.file_options import DecimalMark
from hornbeam.cli.numbers import DECIMAL_MARKS, DecimalConvention, NumberParser, NumberTokens
from hornbeam.runtime.arrays import Array

TAIL_ROW_COUNT = 256
# For a row of totals that holds no sums, such as one of averages.
_LABEL = re.compile(
    r"((grand |sub)?total[es]?|totaal|sum|summ[ae]|suma|somme|gesamt(summe|ergebnis)?|razem|toplam"
    r"|celkem|yhteensä|итого|всего|합계|총계|合計|合计|总计|總計|総計) ?:?"
)
_MIN_SIGNIFICANT_DIGITS = 4
_MIN_ADDENDS = 5
_CONCLUSIVE_ADDENDS = 20


def _parse_cells(cells: pa.Array, mark: DecimalMark) -> Array:
    """Return the values of the cells that are numbers."""
    cells = cells.drop_null()
    if mark == "point" and (values := try_cast(cells, pa.float64())) is not None:
        return values[np.isfinite(values)]
    cells = pc.utf8_trim_whitespace(cells)
    values = NumberParser(DecimalConvention((mark,))).parse(cells)
    if values is None:
        tokens = NumberTokens.from_cells(cells)
        cells = cells.filter(from_numpy(tokens.match_mark(mark) & (tokens.signs != 0)))
        values = NumberTokens.from_cells(cells).to_values(mark) if len(cells) else None
    return np.zeros(0) if values is None else values[np.isfinite(values)].astype(np.float64)


def _has_total_label(tail: Sequence[pa.Array]) -> bool:
    """Whether the last row starts with a word for a total that its column has nowhere else."""
    for cells in tail:
        if label := (cells[-1].as_py() or "").strip():
            return bool(_LABEL.fullmatch(label.lower())) and label not in cells[:-1].to_pylist()
    return False


def has_totals_row(
    tail: Sequence[pa.Array],
    row_count: int,
    read_batches: Callable[[Sequence[int]], Iterable[Sequence[pa.Array]]],
) -> bool:
    """Whether the last of ``row_count`` rows holds the sums of the other rows.

    ``tail`` has each column's last `TAIL_ROW_COUNT` cells. ``read_batches`` reads some columns
    again, and is called only for those whose last value exceeds all others in ``tail``.
    """
    if _has_total_label(tail):
        return True
    last_row = pa.concat_arrays([cells[-1:] for cells in tail])
    is_number = (NumberTokens.from_cells(pc.utf8_trim_whitespace(last_row)).signs != 0) & to_numpy(
        last_row.is_valid()
    )
    indexes = np.flatnonzero(is_number).tolist()
    is_complete = row_count == len(tail[0])
    # A sum of many rows is far outside their range. An outlier should not cost a second pass.
    margin = 0.0 if is_complete else max(1.0, row_count**0.5 / 32)
    candidates: dict[tuple[int, DecimalMark], float] = {}
    for index in indexes:
        has_comma = match_cells(tail[index], ",|[.].*[.]").any()
        for mark in DECIMAL_MARKS[: 1 + has_comma]:
            values = _parse_cells(tail[index], mark)
            largest = np.abs(values[:-1]).max(initial=0)
            if largest and abs(values[-1]) > margin * largest:
                candidates[index, mark] = values[-1]
    if not candidates:
        return False
    batches = (
        [[tail[index] for index, _ in candidates]]
        if is_complete
        else read_batches([index for index, _ in candidates])
    )
    return _match_sums(candidates, batches, len(indexes))


def _match_sums(
    totals: dict[tuple[int, DecimalMark], float],
    batches: Iterable[Sequence[pa.Array]],
    number_count: int,
) -> bool:
    """Whether ``totals`` equal their columns' sums too closely for chance, unlike 1 + 2 = 3.

    ``batches`` include the last row, in which ``number_count`` cells are numbers.
    """
    expected = np.array(list(totals.values()))
    sums, addend_counts, large_counts = -expected, *np.full((2, len(expected)), -1)
    for batch in batches:
        for slot, ((_, mark), cells) in enumerate(zip(totals, batch, strict=True)):
            values = _parse_cells(cells, mark)
            sums[slot] += values.sum()
            addend_counts[slot] += np.count_nonzero(values)
            large_counts[slot] += np.count_nonzero(2 * np.abs(values) >= abs(expected[slot]))
    is_dominant = (large_counts == 0) & (addend_counts >= _MIN_ADDENDS)
    is_conclusive = is_dominant & (addend_counts >= _CONCLUSIVE_ADDENDS)
    # A spreadsheet may sum unrounded values, and save rounded ones.
    is_sum = np.isclose(sums, expected, np.where(is_conclusive, 1e-2, 1e-9), 0)
    is_sum &= addend_counts > 1
    matched = {
        index: total
        for ((index, _), total), flag in zip(totals.items(), is_sum, strict=True)
        if flag
    }
    digit_count = sum(
        len(f"{abs(total):.12g}".replace(".", "").strip("0")) for total in matched.values()
    )
    is_unlikely = (is_sum & is_dominant).any() or digit_count >= _MIN_SIGNIFICANT_DIGITS
    return bool(
        (is_sum & is_conclusive).any() or (is_unlikely and 2 * len(matched) >= number_count)
    )
