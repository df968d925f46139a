"""Detects the delimiter and the header row of a CSV file from its first lines."""

import contextlib
import csv
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

DELIMITERS = (",", ";", "\t", "|")
HEAD_LINE_COUNT = 50
HeaderPredicate = Callable[[list[str]], bool]


@dataclass(frozen=True)
class CsvLayout:
    """``line_count`` is the number of physical lines up to and including the header's last."""

    delimiter: str
    names: list[str]
    line_count: int


def iterate_records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of lines consumed so far, and the stripped cells of each record."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    # With the wrong delimiter, a stray quote can make a field exceed the parser's size limit.
    with contextlib.suppress(csv.Error):
        for record in reader:
            yield reader.line_num, [cell.strip() for cell in record]


def rank_headers(records: Sequence[list[str]], is_header: HeaderPredicate) -> list[tuple[int, ...]]:
    """Return a sort key for each record. The greatest belongs to the header.

    That is the first record that satisfies ``is_header`` and has the shape of the table.
    """
    modal_width = statistics.mode([len(record) for record in records[::-1] if any(record)] or [0])
    ranks: list[tuple[int, ...]] = []
    for index, record in enumerate(records):
        names = list(filter(None, record))
        ranks.append(
            (
                bool(names) and is_header(names),
                len(names) > 1 and 2 * len(names) > len(record),
                bool(names) and len(record) >= modal_width,
                -index,
                len(record),
            )
        )
    return ranks


def detect_layout(
    lines: Sequence[str], delimiters: Sequence[str], is_header: HeaderPredicate
) -> CsvLayout:
    """Return the best candidate in ``lines``, which is not empty. It may fail ``is_header``.

    DuckDB's sniffer is not used: it takes a row with an extra field for the start of the table,
    and skips all rows before it.
    """
    candidates: list[tuple[tuple[int, ...], CsvLayout]] = []
    for delimiter in delimiters:
        layouts = []
        # Parsing restarts at each line, so an unclosed quote in a title cannot hide the header.
        for start in range(len(lines)):
            line_count, names = next(iterate_records(lines[start:], delimiter), (1, []))
            layouts.append(CsvLayout(delimiter, names, start + line_count))
        ranks = rank_headers([layout.names for layout in layouts], is_header)
        candidates += zip(ranks, layouts, strict=True)
    return max(candidates, key=lambda candidate: candidate[0])[1]
