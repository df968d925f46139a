"""The mapping table that says which numbers in which columns are codes, and what each means."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hornbeam.data.csv_layout import DELIMITERS, HEAD_LINE_COUNT, detect_layout
from hornbeam.data.raw import Name
from hornbeam.errors import DataError, ParameterError
from hornbeam.params import parse_params

SpecialValues = dict[Name, dict[int | float, str]]

MAX_FILE_BYTES = 2**24
_HEADINGS = {
    "column": ("column", "variable", "feature", "field"),
    "code": ("code", "value", "special value"),
    "label": ("label", "meaning", "description"),
}
_POINTS_AS_SEPARATORS = re.compile(r"\D?[1-9]\d{0,2}(\.\d{3})+")


def labelled_codes(mapping: Mapping[Any, Any]) -> SpecialValues:
    return dict(parse_params({"special_values": mapping}).special_values or {})


def read_special_values(
    source: str | os.PathLike[str] | Mapping[Any, Any],
    *,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> SpecialValues:
    """``{column: {code: label}}``, for the ``special_values`` parameter.

    ``source`` is a dict, or a CSV file with the headings column, code and (optionally) label.
    ``decimal`` is the file's decimal mark, "." or ",": it is needed only if an error says so.
    """
    if decimal not in (None, ".", ","):
        raise ParameterError(f"decimal must be '.' or ',', not {decimal!r}")
    if isinstance(source, Mapping):
        return labelled_codes(source)
    try:
        return _collect(_read_text(Path(source), encoding), decimal)
    except (DataError, csv.Error) as error:
        raise DataError(f"cannot read special values from {os.fspath(source)}: {error}") from None


def _read_text(path: Path, encoding: str) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        return path.read_text(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ParameterError(f"encoding {encoding!r} is unknown") from None
    except UnicodeError:
        raise DataError(
            f"it is not {encoding} text: give its encoding, such as encoding='cp1252' or 'utf-16'"
        ) from None


def _heading(cell: str) -> str | None:
    words = " ".join(re.findall(r"[^\W_]+", cell.lower())).removesuffix(" name")
    return next((heading for heading, names in _HEADINGS.items() if words in names), None)


class _Header(NamedTuple):
    line: int
    headings: list[str | None]
    delimiter: str


def _has_required_headings(names: list[str]) -> bool:
    return {"column", "code"} <= set(map(_heading, names))


def _find_header(lines: list[str]) -> _Header:
    """Skip any title, up to the first row that names a column and a code."""
    layout = detect_layout(lines[:HEAD_LINE_COUNT] or [""], DELIMITERS, _has_required_headings)
    if not _has_required_headings(layout.names):
        raise DataError("it has no header row with the headings column, code and label")
    line, headings = layout.line_count, list(map(_heading, layout.names))
    if repeated := [heading for heading in _HEADINGS if headings.count(heading) > 1]:
        raise DataError(f"line {line} has more than one heading for the {repeated[0]}")
    return _Header(line, headings, layout.delimiter)


def _records(lines: list[str], header: _Header) -> Iterator[tuple[int, dict[Any, str]]]:
    """The line number and cells of each row that is not empty."""
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        number, cells = header.line + reader.line_num, [cell.strip() for cell in row]
        if any(cells[len(header.headings) :]):
            raise DataError(
                f"line {number} has more cells than the header: "
                f"put quotes around a cell that holds {header.delimiter!r}"
            )
        if any(cells):
            yield number, dict(zip(header.headings, cells, strict=False))


def _collect(text: str, decimal: str | None) -> SpecialValues:
    mapping: SpecialValues = {}
    header = _find_header(lines := io.StringIO(text).readlines())
    for line, record in _records(lines[header.line :], header):
        if not (record.get("column") and record.get("code")):
            raise DataError(f"line {line} needs both a column and a code")
        cell = record["code"]
        # Where commas part the cells, 9.999 is a fraction. Elsewhere it may be 9999.
        may_be_grouped = header.delimiter != "," and _POINTS_AS_SEPARATORS.fullmatch(cell)
        if decimal is None and ("," in cell or may_be_grouped):
            raise DataError(
                f"line {line} has the code {cell!r}, which is ambiguous: "
                "give the file's decimal mark, as decimal=',' or decimal='.'"
            )
        code = _parse_code(cell, decimal, line)
        label = record.get("label") or str(code)
        earlier = mapping.setdefault(record["column"], {}).setdefault(code, label)
        if earlier != label:
            raise DataError(
                f"line {line} calls code {code} of {record['column']!r} {label!r}, "
                f"but an earlier line calls it {earlier!r}"
            )
    if not mapping:
        raise DataError("it has a header but no codes")
    return mapping


def _parse_code(cell: str, decimal: str | None, line: int) -> int | float:
    text, where = cell.replace("\N{MINUS SIGN}", "-"), f"line {line} has the code {cell!r}"
    if re.search(r"\dE\+\d", text):
        raise DataError(f"{where}, which a spreadsheet may have rounded: write out its digits")
    point, separator = (",", ".") if decimal == "," else (".", ",")
    grouped = rf"\d{{1,3}}(?:[{separator}\s'’]\d{{3}})+"
    parts = re.fullmatch(rf"([+-]?)(\d+|{grouped}|(?=.\d))(?:[{point}](\d*))?", text)
    if parts is None or len(text) > 100:
        raise DataError(f"{where}, which is not a number with {point!r} as its decimal mark")
    whole = parts[1] + (re.sub(r"\D", "", parts[2]) or "0")
    return float(f"{whole}.{parts[3]}") if int(parts[3] or 0) else int(whole)
