"""The pieces of SQL that differ between databases."""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any

from hornbeam.data.raw import HEX_PREFIX
from hornbeam.errors import ExportError

# These patterns mean the same in DuckDB and PostgreSQL.
_ZONED_PATTERN = "'[T ][0-9][0-9]:.*[-+ZU]'"
_DATE_PATTERN = "'^[0-9]{4}-[0-9]{2}-[0-9]{2}'"
_MONTH_PATTERN = "'^[0-9]{4}-[0-9]{2}$'"
_NUMBER_PATTERN = "'^[-+0-9.e]+$'"
_CONTINUATION = "[89ab]."
# Valid UTF-8 without NUL, in lower-case hexadecimal.
_UTF8_PATTERN = (
    f"'^(0[1-9a-f]|[1-7].|(c[2-9a-f]|d.|e0[ab].|ed[89].|e[1-9abcef]{_CONTINUATION}|"
    f"(f0[9ab].|f[1-3]{_CONTINUATION}|f48.){_CONTINUATION}){_CONTINUATION})*$'"
)
_MAX_SHIFT = 62


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ExportError(f"SQL cannot hold the NUL character in {text!r}")
    return mark + text.replace(mark, 2 * mark) + mark


class Dialect(abc.ABC):
    """The methods that take a ``column`` give its raw values one type, with NULL if missing."""

    greatest = "GREATEST"
    preface = ""
    # Follows the FROM of the stage that holds the trees.
    hints: tuple[str, ...] = ()

    def name(self, name: str) -> str:
        if not name:
            raise ExportError("SQL has no way to name a column or table with the empty name")
        return _quoted(name, '"')

    def identity(self, name: str) -> bytes:
        """Names with the same identity are one name to the database."""
        return name.encode().lower()

    def text(self, text: str) -> str:
        return _quoted(text, "'")

    def format_literal(self, value: Any) -> str:
        if isinstance(value, str):
            return self.text(value)
        return self.number(value) if isinstance(value, float) else str(value)

    def translate_text(self, text: str, mapping: Mapping[str, str]) -> str:
        """Replace each character that is a key of ``mapping``."""
        old, new = self.text("".join(mapping)), self.text("".join(mapping.values()))
        return f"translate({text}, {old}, {new})"

    def is_among(self, value: str, listed: Sequence[str]) -> str:
        return f"{value} IN ({', '.join(listed)})"

    def shielded(self, forest: str) -> str:
        """The sum of the trees, in a form that is quick to plan."""
        return forest

    def integers(self, column: str) -> str:
        return f"CAST({column} AS BIGINT)"

    @abc.abstractmethod
    def raise_error(self, message: str) -> str:
        """An integer expression that fails with the text expression ``message``, unless NULL."""

    @abc.abstractmethod
    def number(self, value: float) -> str:
        """A literal that is read as exactly this float64."""

    @abc.abstractmethod
    def texts(self, column: str) -> str:
        """Compared byte by byte, whatever the column's collation. Bytes are as `plain_level`."""

    @abc.abstractmethod
    def floats(self, column: str) -> str: ...

    @abc.abstractmethod
    def seconds(self, column: str, kind: str) -> str:
        """Of a duration, or of a datetime since 1970. Either may be ISO 8601 text."""

    @abc.abstractmethod
    def nanoseconds(self, column: str, kind: str) -> str: ...


class DuckDB(Dialect):
    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return f"CAST('{value}' AS DOUBLE)"
        # Without an exponent it would be a decimal, whose conversion can miss by a bit.
        return repr(value) if "e" in repr(value) else f"{value!r}e0"

    def is_among(self, value: str, listed: Sequence[str]) -> str:
        # DuckDB would turn each longer IN list into a join.
        return f"list_contains([{', '.join(listed)}], {value})"

    def shielded(self, forest: str) -> str:
        # The search for repeated expressions, which takes quadratic time, does not enter a CASE.
        return f"CASE WHEN position > 0 THEN {forest} END"

    def texts(self, column: str) -> str:
        text = f"CAST({column} AS VARCHAR)"
        blob = f"CAST({text} AS BLOB)"
        digits = f"lower(hex({blob}))"
        return (
            f"(CASE WHEN typeof({column}) <> 'BLOB' THEN {text} "
            f"WHEN regexp_matches({digits}, {_UTF8_PATTERN}) THEN decode({blob}) "
            f'ELSE {self.text(HEX_PREFIX)} || {digits} END) COLLATE "binary"'
        )

    def raise_error(self, message: str) -> str:
        return f"error({message})"

    def floats(self, column: str) -> str:
        return f"NULLIF(CAST({column} AS DOUBLE), {self.number(math.nan)})"

    def _read_time(self, column: str, kind: str, function: str, local_type: str) -> str:
        text = f"trim(CAST({column} AS VARCHAR))"
        error = self.raise_error(f"'not an ISO 8601 {kind}: ' || {text}")
        if kind == "duration":
            return (
                f"CASE WHEN regexp_matches({text}, {_NUMBER_PATTERN}) THEN {error} "
                f"ELSE {function}(CAST(NULLIF({text}, '') AS INTERVAL)) END"
            )
        # DuckDB reads a zone only after seconds.
        zoned = f"regexp_replace({text}, '^(.{{13}}:..)([-+Z ])', '\\1:00\\2')"
        return (
            f"CASE WHEN typeof({column}) SIMILAR TO 'DATE|TIMESTAMP(_.*)?' "
            f"THEN {function}(CAST({column} AS {local_type})) "
            f"WHEN typeof({column}) LIKE 'TIMESTAMP%' "
            f"THEN {function}(CAST({column} AS TIMESTAMPTZ)) "
            f"WHEN regexp_matches({text}, {_MONTH_PATTERN}) "
            f"THEN {function}(CAST({text} || '-01' AS {local_type})) "
            f"WHEN {text} <> '' AND NOT regexp_matches({text}, {_DATE_PATTERN}) THEN {error} "
            f"WHEN regexp_matches({text}, {_ZONED_PATTERN}) "
            f"THEN {function}(CAST({zoned} AS TIMESTAMPTZ)) "
            f"ELSE {function}(CAST(NULLIF({text}, '') AS {local_type})) END"
        )

    def seconds(self, column: str, kind: str) -> str:
        return self._read_time(column, kind, "epoch", "TIMESTAMP")

    def nanoseconds(self, column: str, kind: str) -> str:
        return self._read_time(column, kind, "epoch_ns", "TIMESTAMP_NS")


class PostgreSQL(Dialect):
    """It compiles a query that looks costly, which for a forest takes longer than running it."""

    preface = "-- On a large table, first run: SET jit = off\n"
    # Every row passes, but the planner expects few to, which keeps the estimated cost low.
    hints = ("WHERE position + 0 = position",)

    def identity(self, name: str) -> bytes:
        return name.encode()[:63]

    def text(self, text: str) -> str:
        # An escape string means the same whatever standard_conforming_strings is.
        plain = super().text(text)
        return "E" + plain.replace("\\", "\\\\") if "\\" in text else plain

    def number(self, value: float) -> str:
        return f"'{value!r}'::float8"

    def texts(self, column: str) -> str:
        digits = f"encode({column}::text::bytea, 'hex')"
        return (
            f"(CASE WHEN pg_typeof({column}) <> 'bytea'::regtype THEN {column}::text "
            f"WHEN {digits} ~ {_UTF8_PATTERN} THEN convert_from({column}::text::bytea, 'UTF8') "
            f'ELSE {self.text(HEX_PREFIX)} || {digits} END) COLLATE "C"'
        )

    def raise_error(self, message: str) -> str:
        return f"CAST({message} AS integer)"

    def floats(self, column: str) -> str:
        # A boolean has no cast to a float, so the one cast that suits every type is through text.
        return (
            f"NULLIF(CASE pg_typeof({column}) "
            f"WHEN 'boolean'::regtype THEN {column}::text::boolean::int "
            f"WHEN 'real'::regtype THEN {column}::text::real "
            f"ELSE {column}::text::float8 END, 'NaN')"
        )

    def _read_time(self, column: str, kind: str) -> str:
        text = f"NULLIF(trim({column}::text), '')"
        error = self.raise_error(f"'not an ISO 8601 {kind}: ' || {text}")
        if kind == "duration":
            return (
                f"CASE WHEN pg_typeof({column}) <> 'interval'::regtype AND {text} ~ "
                f"{_NUMBER_PATTERN} THEN {error} ELSE EXTRACT(EPOCH FROM {text}::interval) END"
            )
        # Text in any other form would be read by the session's DateStyle, which is a guess.
        return (
            f"CASE WHEN pg_typeof({column}) = 'timestamptz'::regtype "
            f"THEN EXTRACT(EPOCH FROM {column}::timestamptz) "
            f"WHEN pg_typeof({column}) IN ('date'::regtype, 'timestamp'::regtype) "
            f"THEN EXTRACT(EPOCH FROM {column}::timestamp) "
            f"WHEN {text} ~ {_MONTH_PATTERN} THEN EXTRACT(EPOCH FROM ({text} || '-01')::timestamp) "
            f"WHEN {text} !~ {_DATE_PATTERN} THEN {error} "
            f"WHEN {text} ~ {_ZONED_PATTERN} THEN EXTRACT(EPOCH FROM {text}::timestamptz) "
            f"ELSE EXTRACT(EPOCH FROM {text}::timestamp) END"
        )

    def seconds(self, column: str, kind: str) -> str:
        return f"({self._read_time(column, kind)})::float8"

    def nanoseconds(self, column: str, kind: str) -> str:
        return f"({self._read_time(column, kind)} * 1000000000)"


class SQLite(Dialect):
    """It has no time types: a time is ISO 8601 text, and a duration may be a number of seconds."""

    greatest = "max"

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return repr(value).replace("inf", "9e999").replace("nan", "NULL")
        # Some versions round decimals wrongly. Integers and scaling by powers of two are exact.
        mantissa, denominator = float(value).as_integer_ratio()
        shift = denominator.bit_length() - 1 or min(0, 53 - mantissa.bit_length())
        if not shift:
            return f"{mantissa}.0"
        count, rest = divmod(abs(shift), _MAX_SHIFT)
        factors = [2**_MAX_SHIFT] * count + [2**rest] * bool(rest)
        operands = [f"{mantissa >> max(0, -shift)}.0", *map(str, factors)]
        # The call keeps it out of SQLite's list of constants, whose search takes quadratic time.
        return f"ifnull({('/' if shift > 0 else '*').join(operands)},0)"

    def texts(self, column: str) -> str:
        # Bytes are valid UTF-8 if each character that they decode to encodes to them again.
        first = "CAST(char(unicode(CAST(bytes AS TEXT))) AS BLOB)"
        return (
            f"(CASE typeof({column}) WHEN 'blob' THEN (WITH RECURSIVE tail(bytes) AS ("
            f"SELECT {column} UNION ALL SELECT substr(bytes, 1 + length({first})) "
            f"FROM tail WHERE substr(bytes, 1, length({first})) = {first} "
            f"AND substr(bytes, 1, 1) <> x'00') SELECT CASE min(length(bytes)) WHEN 0 "
            f"THEN CAST({column} AS TEXT) ELSE {self.text(HEX_PREFIX)} || lower(hex({column})) END "
            f"FROM tail) ELSE CAST({column} AS TEXT) END) COLLATE BINARY"
        )

    def translate_text(self, text: str, mapping: Mapping[str, str]) -> str:
        old, new = self.text("".join(mapping)), self.text("".join(mapping.values()))
        head = "substr(tail, 1, 1)"
        index = f"instr({old}, {head})"
        return (
            f"(WITH RECURSIVE step(result, tail) AS (SELECT '', {text} UNION ALL SELECT result || "
            f"CASE {index} WHEN 0 THEN {head} ELSE substr({new}, {index}, 1) END, substr(tail, 2) "
            f"FROM step WHERE tail <> '') SELECT result FROM step WHERE tail = '')"
        )

    def raise_error(self, message: str) -> str:
        # The error for an invalid JSON path quotes it.
        return f"json_extract('0', {message})"

    def _parsed(self, column: str) -> str:
        # CAST would take any text for 0, but the comparison converts only a well-formed number.
        word = f"lower(trim({column}))"
        return (
            f"CASE WHEN CAST({column} AS NUMERIC) = {column} THEN {column} ELSE CASE {word} "
            "WHEN '' THEN NULL WHEN 'nan' THEN NULL WHEN 'true' THEN 1 WHEN 'false' THEN 0 "
            "WHEN 'inf' THEN 9e999 WHEN 'infinity' THEN 9e999 "
            "WHEN '-inf' THEN -9e999 WHEN '-infinity' THEN -9e999 "
            f"ELSE json('not a number: ' || {column}) END END"
        )

    def floats(self, column: str) -> str:
        return f"CAST({self._parsed(column)} AS REAL)"

    def integers(self, column: str) -> str:
        return super().integers(self._parsed(column))

    def _read_time(self, text: str, combine: str) -> str:
        """``combine`` is an expression of ``whole`` seconds and their ``fraction``.

        SQLite's own functions round to milliseconds, and know one spelling of a zone.
        """
        iso = (
            "CASE WHEN t GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]' THEN t || '-01' "
            "WHEN t GLOB '*:*[+-][0-9][0-9]' THEN t || ':00' "
            "WHEN t GLOB '*:*[+-][0-9][0-9][0-9][0-9]' "
            "THEN substr(t, 1, length(t) - 2) || ':' || substr(t, -2) "
            "WHEN t GLOB '[0-9][0-9][0-9][0-9]-*' THEN replace(t, ' UTC', 'Z') END"
        )
        digits = "CASE substr(iso, 20, 1) WHEN '.' THEN substr(iso, 20) ELSE '' END"
        zone = "ltrim(digits, '.0123456789')"
        whole = f"CASE digits WHEN '' THEN iso ELSE substr(iso, 1, 19) || {zone} END"
        # What is not a time would pass for missing, so raise the error of bad JSON instead.
        seconds = f"COALESCE(strftime('%s', {whole}), json('not a time: ' || NULLIF(t, '')))"
        result = combine.format(
            whole=f"CAST({seconds} AS INTEGER)", fraction="CAST(digits AS REAL)"
        )
        return (
            f"(SELECT {result} FROM (SELECT t, iso, {digits} AS digits "
            f"FROM (SELECT t, {iso} AS iso FROM (SELECT {text} AS t))))"
        )

    def _read_any_time(self, column: str, kind: str, combine: str) -> str:
        if kind == "datetime":
            return self._read_time(f"trim({column})", combine)
        clock = self._read_time(f"'1970-01-01 ' || trim({column})", combine)
        number = combine.format(whole="0", fraction=self.floats(column))
        return f"CASE WHEN {column} GLOB '*:*' THEN {clock} ELSE {number} END"

    def seconds(self, column: str, kind: str) -> str:
        return self._read_any_time(column, kind, "{whole} + {fraction}")

    def nanoseconds(self, column: str, kind: str) -> str:
        combine = "{whole} * 1000000000 + CAST(round({fraction} * 1e9) AS INTEGER)"
        return self._read_any_time(column, kind, combine)


DIALECTS: dict[str, Dialect] = {"duckdb": DuckDB(), "postgresql": PostgreSQL(), "sqlite": SQLite()}
