"""Chooses how a file's cells are parsed: by a flag, else by its content, else as in training."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from hornbeam.cli.cells import MISSING_MARKERS, CellReader
from hornbeam.cli.dates import contradicts_field_order
from hornbeam.cli.file_options import FileOptions
from hornbeam.cli.files import TableFile, fold_name
from hornbeam.cli.numbers import DecimalConvention, detect_decimal_marks
from hornbeam.cli.options import Reading


def _choose_decimal(
    file: TableFile, reading: Reading, head: Collection[Collection[str]]
) -> DecimalConvention:
    if mark := reading.decimal or file.fixed_decimal:
        return DecimalConvention((mark,))
    if marks := detect_decimal_marks(head):
        # If both occur, the columns with commas are refused.
        return DecimalConvention(("point" if "point" in marks else "comma",))
    saved = reading.saved
    if saved.decimal and (
        file.delimiter == saved.delimiter or not (file.delimiter and saved.delimiter)
    ):
        return DecimalConvention(default=saved.decimal)
    # Semicolons suggest a locale in which 1.234 is 1234.
    is_point = file.delimiter != ";" and saved.decimal != "comma"
    return DecimalConvention(assumes_plain=is_point)


class ReaderFactory:
    """Creates the `CellReader` of each column of ``file``.

    ``parsed_indexes`` are the columns that may hold numbers or dates. Only they are evidence.
    """

    def __init__(self, file: TableFile, reading: Reading, parsed_indexes: Collection[int]) -> None:
        self._file, self._reading, saved = file, reading, reading.saved
        markers = {"", *MISSING_MARKERS, *reading.na_values}
        head = [{row[index] for row in file.head_rows} - markers for index in parsed_indexes]
        self.convention = _choose_decimal(file, reading, head)
        self._contradicted_formats = {
            form
            for form in {saved.date_format, *saved.date_formats.values()}
            if form and any(contradicts_field_order(form, cells) for cells in head)
        }
        self._saved_names = {fold_name(name): name for name in (*saved.units, *saved.date_formats)}

    def create_reader(self, index: int) -> CellReader:
        name, saved = self._file.names[index], self._reading.saved
        is_exact = name in saved.units or name in saved.date_formats
        saved_name = name if is_exact else self._saved_names.get(fold_name(name), name)
        date_format = saved.date_formats.get(saved_name, saved.date_format)
        return CellReader(
            name,
            str(self._file.path),
            self._reading,
            self.convention,
            None if date_format in self._contradicted_formats else date_format,
            saved.units.get(saved_name, ""),
        )


def merge_flags(reading: Reading) -> FileOptions:
    """Return the saved options, overridden by the flags that were given."""
    saved = reading.saved
    return replace(
        saved,
        encoding=reading.get_encoding(),
        decimal=reading.decimal or saved.decimal,
        date_format=reading.date_format or saved.date_format,
        date_formats={} if reading.date_format else saved.date_formats,
        min_year=reading.min_year,
        percent=reading.percent,
        na_values=list(reading.na_values),
    )


def record_options(
    file: TableFile, reading: Reading, readers: Mapping[int, CellReader]
) -> FileOptions:
    """Return the options to store in a model, after ``readers`` have read its training file."""
    options = merge_flags(reading)
    named = {file.names[index]: readers[index] for index in sorted(readers)}
    parsers = {name: reader.number_parser for name, reader in named.items()}
    date_formats = {
        name: form for name, reader in named.items() if (form := reader.date_reader.get_form())
    }
    options = replace(options, date_formats=options.date_formats | date_formats)
    marks = {parser.marks[0] for parser in parsers.values() if len(parser.marks) == 1}
    if file.delimiter and (len(marks) == 1 or not options.decimal):
        decimal = marks.pop() if len(marks) == 1 else None
        options = replace(options, delimiter=file.delimiter, decimal=decimal)
    return options


def record_units(file: TableFile, readers: Mapping[int, CellReader]) -> dict[str, str]:
    """For a new model only: a continued one converts new rows to the units that it has."""
    units = {file.names[index]: readers[index].number_parser.unit for index in sorted(readers)}
    return {name: unit for name, unit in units.items() if unit}
