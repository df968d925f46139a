"""Writes a model as one SQL query over a table of raw rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.columns import Column
from hornbeam.data.derived import KEY_BASE, CategoryLookup
from hornbeam.data.hashed import KEY_MODULUS, Lookup, Term
from hornbeam.data.times import TIME_KINDS
from hornbeam.errors import ParameterError
from hornbeam.formats.checks import require_labels
from hornbeam.formats.inputs import (
    columns_in_use,
    input_type,
    operand_limits,
    ranking,
    replacements,
)
from hornbeam.formats.sql_categories import build_code_expression, build_form_columns
from hornbeam.formats.sql_dialects import DIALECTS, Dialect
from hornbeam.formats.sql_query import Joined, Query, balanced, total
from hornbeam.formats.trees import Tree, one_output_each, thresholds_by_feature, trees_of
from hornbeam.model.forest import LEAF
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

# SQLite joins at most 64 tables.
_JOINS_PER_STAGE = 16
# Beyond this, PostgreSQL's exp raises an error.
_EXPONENT_LIMIT = 700.0


def write_sql(
    model: Scorer,
    dialect: str = "duckdb",
    table: str | Sequence[str] = "data",
    id_columns: str | Sequence[str] = (),
    offset_column: str | Sequence[str] | None = None,
    raw: bool = False,
) -> str:
    """A query that returns ``prediction``, or ``prediction_0`` and so on for several outputs."""
    query, margins = margin_query(model, dialect, table, id_columns, offset_column)
    results = margins if raw else _inverse_link(query, model.link, margins)
    if len(results) == 1:
        return query.finish({"prediction": results[0]})
    return query.finish({f"prediction_{at}": result for at, result in enumerate(results)})


def margin_query(
    model: Scorer,
    dialect: str = "duckdb",
    table: str | Sequence[str] = "data",
    id_columns: str | Sequence[str] = (),
    offset_column: str | Sequence[str] | None = None,
) -> tuple[Query, list[str]]:
    """An unfinished query, and an expression for each margin to pass to its `Query.finish`."""
    if dialect not in DIALECTS:
        raise ParameterError(f"dialect must be one of {', '.join(DIALECTS)}, not {dialect!r}")
    sql, forest, offset_names = DIALECTS[dialect], model.forest, _names(offset_column)
    if (model.needs_offset or offset_names) and len(offset_names) != forest.n_outputs:
        raise ParameterError(
            f"offset_column must name the column that holds the offset of each of the "
            f"{forest.n_outputs} outputs"
        )
    require_labels(model.schema)
    query = Query(sql, table, _names(id_columns))
    offsets = {
        f"offset{at}": sql.floats(query.column(name)) for at, name in enumerate(offset_names)
    }
    _encode(query, model, offsets)
    terms = [[sql.number(value)] for value in forest.base_margin.tolist()]
    for sums, offset in zip(terms, offsets, strict=False):
        sums.append(offset)
    is_category = [False] * model.schema.n_features
    for index in model.schema.transformed_indexes:
        is_category[index] = model.schema.columns[index].kind == "category"
    for tree in one_output_each(trees_of(forest), np.zeros(forest.n_outputs)):
        terms[tree.output].append(_tree(sql, tree, is_category))
    margins = {f"margin{at}": sql.shielded(total(sums)) for at, sums in enumerate(terms)}
    query.stage(margins, sql.hints)
    return query, list(margins)


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names or ()))


def _encode(query: Query, model: Scorer, offsets: Mapping[str, str]) -> None:
    """Adds the stages that give each feature in use as the column ``f<feature>``."""
    sql, columns = query.dialect, model.schema.columns
    thresholds = thresholds_by_feature(model.forest)
    derived = {
        at: model.schema.derived[at - len(columns)] for at in thresholds if at >= len(columns)
    }
    used = {at: columns[at] for at in columns_in_use(model.schema, thresholds)}
    if model.schema.named:
        query.check_distinct(list(map(str, model.schema.names)))
    inputs = {f"f{at}": _read(sql, each, query.column(str(each.name))) for at, each in used.items()}
    query.stage(inputs | dict(offsets))

    selected = {name: name for name in (*inputs, *offsets)}
    changed = {
        f"f{at}": _number(sql, column, f"f{at}", thresholds[at])
        for at, column in used.items()
        if column.knots or replacements(column)
    }
    categories = {at: column for at, column in used.items() if column.kind == "category"}
    forms: dict[str, str] = {}
    for at, column in categories.items():
        forms |= build_form_columns(sql, f"f{at}", column)
    if changed or forms:
        query.stage(selected | changed | forms)
    codes = {at: build_code_expression(query, f"f{at}", each) for at, each in categories.items()}
    _join(query, selected | {name: name for name in forms}, codes)
    _join(query, selected, {at: _derived(query, each) for at, each in derived.items()})


def _read(sql: Dialect, column: Column, name: str) -> str:
    wanted = input_type(column)
    if (kind := column.level_kind or column.kind) in TIME_KINDS:
        return (sql.nanoseconds if wanted == "integer" else sql.seconds)(name, kind)
    if column.kind == "category" and not column.has_text:
        wanted = "text"
    return {"text": sql.texts, "integer": sql.integers, "float": sql.floats}[wanted](name)


def _number(sql: Dialect, column: Column, name: str, thresholds: Array) -> str:
    cases = [(f"= {sql.format_literal(raw)}", code) for raw, code in replacements(column)]
    if column.knots:
        ranked = ranking(column, thresholds)
        cases += zip(
            [*(f"<= {knot}" for knot in ranked.knots), "IS NOT NULL"], ranked.ranks, strict=True
        )
    branches = " ".join(
        f"WHEN {name} {test} THEN {sql.number(float(code))}" for test, code in cases
    )
    return f"CASE {branches} END" if column.knots else f"CASE {branches} ELSE {name} END"


def _mapped(
    query: Query, key: str, keys: Iterable[Any], values: Iterable[Any], default: str
) -> Joined:
    amount, join = query.join_constants(key, zip(keys, values, strict=True))
    return f"COALESCE({amount}, {default})", [join]


def _amount(query: Query, term: Term) -> Joined:
    name, amounts = f"f{term.column}", term.amounts.tolist()
    if term.threshold is None:
        return _mapped(query, name, range(len(amounts)), amounts, "0")
    missing = f" OR {name} IS NULL" if term.missing_above else ""
    test = f"{name} > {query.dialect.number(term.threshold)}{missing}"
    return f"CASE WHEN {test} THEN {amounts[0]} ELSE 0 END", []


def _derived(query: Query, feature: Lookup | Arithmetic) -> Joined:
    if not isinstance(feature, Arithmetic):
        return _lookup(query, feature)
    sql, operands = query.dialect, []
    for at, unit in zip(feature.columns, feature.units, strict=True):
        least, greatest = map(sql.number, operand_limits(unit))
        operands.append(
            f"CASE WHEN abs(f{at}) < {least} THEN {sql.number(0.0)} "
            f"WHEN abs(f{at}) <= {greatest} THEN f{at} / {sql.number(unit)} END"
        )
    if feature.label == "/":
        operands[1] = f"NULLIF({operands[1]}, 0)"
    return f" {feature.label} ".join(operands), []


def _lookup(query: Query, lookup: Lookup) -> Joined:
    joins: list[str] = []
    if isinstance(lookup, CategoryLookup):
        # `category_keys`, with NULL where a category is unseen.
        key = f" * {KEY_BASE} + ".join(
            f"CASE WHEN f{at} IS NULL THEN 0 WHEN f{at} >= 0 THEN f{at} + 1 END"
            for at in lookup.columns
        )
    else:
        terms = [_amount(query, term) for term in lookup.terms]
        key = f"({' + '.join(amount for amount, _ in terms)}) % {KEY_MODULUS}"
        joins = [join for _, needed in terms for join in needed]
    # A missing feature must be NULL: DuckDB and PostgreSQL order NaN above every number.
    default = "NULL" if np.isnan(lookup.default) else query.dialect.number(lookup.default)
    value, last = _mapped(query, key, lookup.keys.tolist(), lookup.values.tolist(), default)
    return value, joins + last


def _join(query: Query, selected: dict[str, str], features: Mapping[int, Joined]) -> None:
    """Adds stages for some features, and their names to ``selected``."""
    values: dict[str, str] = {}
    joins: list[str] = []
    for count, (at, (value, needed)) in enumerate(features.items(), 1):
        values[f"f{at}"] = value
        joins += needed
        if len(joins) >= _JOINS_PER_STAGE or count == len(features):
            query.stage(selected | values, joins)
            selected |= {name: name for name in values}
            values, joins = {}, []


def _tree(sql: Dialect, tree: Tree, is_category: Sequence[bool]) -> str:
    """The larger child continues its parent's CASE, so that even a deep tree is barely nested."""
    sizes = tree.summed_up(np.ones(len(tree.left), int)).tolist()
    left, right, values = tree.left.tolist(), tree.right.tolist(), tree.value[:, 0].tolist()

    def subtree(node: int) -> str:
        branches = []
        while left[node] != LEAF:
            to_left = sizes[left[node]] <= sizes[right[node]]
            test = _test(sql, tree, node, to_left, is_category[tree.feature[node]])
            smaller, node = (left[node], right[node]) if to_left else (right[node], left[node])
            branches.append(f"WHEN {test} THEN {subtree(smaller)}")
        leaf = sql.number(values[node])
        return f"CASE {' '.join(branches)} ELSE {leaf} END" if branches else leaf

    return subtree(0)


def _test(sql: Dialect, tree: Tree, node: int, to_left: bool, is_category: bool) -> str:
    """True for the rows that go to one side, and false or NULL for the others."""
    name, threshold = f"f{tree.feature[node]}", float(tree.threshold[node])
    test = f"{name} {'<=' if to_left else '>'} {sql.number(threshold)}"
    if node in tree.exceptions:
        values = tree.exceptions[node].tolist()
        listed = sql.is_among(
            name, [sql.format_literal(int(v) if is_category else v) for v in values]
        )
        if is_category and threshold == -np.inf:
            test = listed if to_left else f"NOT {listed}"
        else:
            test = f"({test}) <> ({listed})"
    return f"{test} OR {name} IS NULL" if tree.missing_left[node] == to_left else test


def _exp(sql: Dialect, exponent: str) -> str:
    low, high = sql.number(-_EXPONENT_LIMIT), sql.number(_EXPONENT_LIMIT)
    return (
        f"exp(CASE WHEN {exponent} < {low} THEN {low} WHEN {exponent} > {high} THEN {high} "
        f"ELSE {exponent} END)"
    )


def _inverse_link(query: Query, link: str, margins: Sequence[str]) -> Sequence[str]:
    sql, kept = query.dialect, {margin: margin for margin in margins}
    if link == "logit":
        return [f"1 / (1 + {_exp(sql, '-' + margin)})" for margin in margins]
    if link == "log":
        return [_exp(sql, margin) for margin in margins]
    if link == "log1p":
        return [f"{_exp(sql, margin)} - 1" for margin in margins]
    if link == "softmax":
        greatest = balanced(margins, lambda group: f"{sql.greatest}({', '.join(group)})")
        query.stage(kept | {"top": greatest})
        query.stage({margin: _exp(sql, f"{margin} - top") for margin in margins})
        query.stage(kept | {"total": total(margins)})
        return [f"{margin} / total" for margin in margins]
    if link == "sorted":
        # A margin's rank is the number of others below it, where the earlier of equals is below.
        ranks = {
            f"rank{at}": total(
                [
                    f"CAST({other} {'<=' if before < at else '<'} {margin} AS INTEGER)"
                    for before, other in enumerate(margins)
                ]
            )
            for at, margin in enumerate(margins)
        }
        query.stage(kept | ranks)
        cases = " ".join(f"WHEN {rank} THEN {m}" for rank, m in zip(ranks, margins, strict=True))
        return [f"CASE {at} {cases} END" for at in range(len(margins))]
    return margins
