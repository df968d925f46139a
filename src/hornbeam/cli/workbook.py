"""Excel workbooks. Cells become text, so that a sheet is parsed by the same rules as a CSV file."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hornbeam.cli.arrow import from_numpy, from_texts
from hornbeam.cli.file_options import DecimalMark
from hornbeam.cli.files import TextFile, make_header_predicate, tidy
from hornbeam.cli.messages import listed
from hornbeam.cli.numbers import detect_decimal_marks
from hornbeam.cli.options import Reading
from hornbeam.data.csv_layout import HEAD_LINE_COUNT, rank_headers
from hornbeam.errors import DataError


def _read_sheets(path: Path, sheet_name: str | None) -> dict[str, list[list[Any]]]:
    """Return the rows of the named sheet, or else of each visible sheet that has any."""
    import python_calamine as calamine

    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            if sheet_name is not None and sheet_name not in workbook.sheet_names:
                raise DataError(
                    f"{path} has no sheet {sheet_name!r}; expected {listed(workbook.sheet_names)}"
                )
            visible_names = [
                sheet.name
                for sheet in workbook.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
            ]
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    preserve_errors=True
                )
                for name in (visible_names if sheet_name is None else [sheet_name])
            }
    except calamine.CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}") from None
    return {name: rows for name, rows in sheets.items() if rows}


def _format_cell(value: Any, mark: DecimalMark) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text.replace(".", ",") if mark == "comma" else text
    # An error cell, such as #DIV/0!, has its text in ``value``.
    return str(getattr(value, "value", value))


def _choose_mark(head: list[list[Any]], reading: Reading) -> DecimalMark:
    """Return the decimal mark of numbers stored as text. Numeric cells are formatted with it."""
    marks = detect_decimal_marks(
        {value.strip() for value in column if isinstance(value, str)} - {""}
        for column in zip(*head, strict=True)
    )
    detected = marks.pop() if len(marks) == 1 else None
    return reading.decimal or detected or reading.saved.decimal or "point"


class WorkbookFile(TextFile):
    """The sheet that ``reading.sheet`` names, or else the only one with the ``expected_names``."""

    def __init__(
        self, path: Path, reading: Reading, expected_names: Collection[str], threads: int
    ) -> None:
        is_header, tables = make_header_predicate(expected_names), {}
        for name, rows in _read_sheets(path, reading.sheet).items():
            head = [
                [tidy(_format_cell(value, "point")) for value in row]
                for row in rows[:HEAD_LINE_COUNT]
            ]
            ranks = rank_headers(head, is_header)
            header_index = ranks.index(max(ranks))
            tables[name] = head[header_index], rows[header_index + 1 :]
        if not tables:
            raise DataError(f"{path} is empty")
        candidates = [name for name, (names, _) in tables.items() if is_header(names)] or [*tables]
        if len(candidates) > 1:
            raise DataError(f"{path} has the sheets {listed(candidates)}: pass --sheet with one")
        names, rows = tables[candidates[0]]
        self.fixed_decimal = mark = _choose_mark(rows[:HEAD_LINE_COUNT], reading)
        self._columns = [
            from_texts([_format_cell(row[index], mark) for row in rows])
            for index in range(len(names))
        ]
        self._is_filled = from_numpy(
            np.array([any(str(value).strip() for value in row) for row in rows], bool)
        )
        super().__init__(path, names, threads)

    def _read_rows(self) -> Iterator[list[pa.Array]]:
        yield [self._is_filled, *self._columns]
