"""The SQL that gives a category column's code, as `Column.code_of` does."""

from hornbeam.data.columns import Column
from hornbeam.data.levels import AMBIGUOUS, FLOAT32_LIMIT, FLOAT32_SPLITTER, UNSEEN
from hornbeam.data.spellings import BLANK_FORM, get_character_variants
from hornbeam.formats.inputs import MISSING_CODE, build_level_tables, describe_ambiguity
from hornbeam.formats.sql_dialects import Dialect
from hornbeam.formats.sql_query import Joined, Query


def build_form_columns(sql: Dialect, name: str, column: Column) -> dict[str, str]:
    """The normal form of the levels in ``name``, if `build_code_expression` needs it.

    It belongs in an earlier stage: in a join, SQLite may compute it once for each category.
    """
    if column.matcher is None or not column.matcher.forms:
        return {}
    return {f"{name}_form": _normalize_text(sql, name, set().union(*column.matcher.forms))}


def build_code_expression(query: Query, name: str, column: Column) -> Joined:
    """``name`` holds the column's levels. The code is NULL for a missing level."""
    sql, tables = query.dialect, build_level_tables(column)
    key = _round_to_float32(sql, name) if tables.rounds_to_float32 else name
    codes, joins = [], []
    if tables.exact:
        code, join = query.join_constants(key, tables.exact.items())
        codes.append(code)
        joins.append(join)
    if tables.forms:
        code, join = query.join_constants(f"{name}_form", tables.forms.items())
        codes.append(code)
        joins.append(join)
    code = f"CASE WHEN {name} IS NOT NULL THEN {int(UNSEEN)} END"
    if codes:
        code = f"COALESCE({', '.join(codes)}, {code})"
    cases = [f"WHEN {MISSING_CODE} THEN NULL"] if MISSING_CODE in tables.forms.values() else []
    if tables.has_ambiguity:
        error = sql.raise_error(f"{sql.text(describe_ambiguity(column) + ': ')} || {name}")
        cases.append(f"WHEN {int(AMBIGUOUS)} THEN {error}")
    return f"CASE {code} {' '.join(cases)} ELSE {code} END" if cases else code, joins


def _round_to_float32(sql: Dialect, name: str) -> str:
    product = f"{name} * {sql.number(FLOAT32_SPLITTER)}"
    return (
        f"CASE WHEN abs({name}) < {sql.number(FLOAT32_LIMIT)} "
        f"THEN {product} - ({product} - {name}) ELSE {name} END"
    )


def _normalize_text(sql: Dialect, name: str, alphabet: set[str]) -> str:
    """`normalize_text`, for any text whose normal form is written in this ``alphabet``."""
    folding = {
        variant: folded
        for folded in sorted(alphabet | {" ", "0"})
        for variant in get_character_variants(folded)
    }
    padding = sql.text(" " + get_character_variants(" "))
    return (
        f"CASE trim({name}, {padding}) WHEN '' THEN {sql.text(BLANK_FORM)} "
        f"ELSE ltrim(trim({sql.translate_text(name, folding)}, ' '), '0') END"
    )
