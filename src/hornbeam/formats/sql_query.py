"""A query built in stages, each of which reads the one before."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from hornbeam.errors import ExportError, ParameterError
from hornbeam.formats.sql_dialects import Dialect

# PostgreSQL selects at most 1,664 columns.
MAX_SELECTED = 1600
_PREFIX = "hornbeam_"

# An expression, and the joins that it needs.
Joined = tuple[str, list[str]]


def balanced(terms: Sequence[str], combine: Callable[[Sequence[str]], str], width: int = 16) -> str:
    """Combines the terms in nested groups, as databases limit the depth of an expression."""
    while len(terms) > 1:
        groups = (terms[start : start + width] for start in range(0, len(terms), width))
        terms = [combine(group) if len(group) > 1 else group[0] for group in groups]
    return terms[0]


def total(terms: Sequence[str]) -> str:
    return balanced(terms, lambda group: "(" + "\n    + ".join(group) + ")")


class Query:
    """Every stage carries the ``id_columns`` and the position of each row in the table."""

    def __init__(
        self, dialect: Dialect, table: str | Sequence[str], id_columns: Sequence[str]
    ) -> None:
        parts = [table] if isinstance(table, str) else list(table)
        if not parts or parts[-1].lower().startswith(_PREFIX):
            raise ParameterError(f"table must be a name that does not start with {_PREFIX!r}")
        self.dialect, self.id_columns = dialect, list(map(str, id_columns))
        self._source = ".".join(map(dialect.name, parts)) + " AS source"
        self._definitions: list[str] = []
        self._carried = {"position": "row_number() OVER ()"} | {
            f"id{at}": self.column(name) for at, name in enumerate(self.id_columns)
        }

    def column(self, name: str) -> str:
        """A column of the table, for the first stage."""
        # Unqualified, SQLite would take the name of a column that the table lacks for text.
        return f"source.{self.dialect.name(name)}"

    def check_distinct(self, names: Sequence[str]) -> None:
        seen: dict[bytes, str] = {}
        for name in names:
            identity = self.dialect.identity(name)
            if identity in seen:
                raise ExportError(f"the database cannot tell {seen[identity]!r} from {name!r}")
            seen[identity] = name

    def join_constants(self, key: str, pairs: Iterable[tuple[Any, Any]]) -> tuple[str, str]:
        """The value that ``pairs`` give for the expression ``key``, or NULL, and its join."""
        name, literal = f"{_PREFIX}{len(self._definitions)}", self.dialect.format_literal
        values = ", ".join(f"({literal(label)}, {literal(amount)})" for label, amount in pairs)
        self._definitions.append(f"{name} (label, amount) AS (VALUES {values})")
        return f"{name}.amount", f"LEFT JOIN {name} ON {key} = {name}.label"

    def stage(self, columns: Mapping[str, str], clauses: Sequence[str] = ()) -> None:
        """Computes ``columns`` once for each row. The next stage sees only those."""
        selected = self._carried | dict(columns)
        if len(selected) > MAX_SELECTED:
            raise ExportError(f"the query would need over {MAX_SELECTED:,} columns")
        name = f"{_PREFIX}{len(self._definitions)}"
        source = "\n  ".join([self._source, *clauses])
        self._definitions.append(f"{name} AS MATERIALIZED (\n{_select(selected, source)}\n)")
        self._source, self._carried = name, {alias: alias for alias in self._carried}

    def finish(self, outputs: Mapping[str, str]) -> str:
        """The query, which returns the id columns and then ``outputs``, in the table's order."""
        self.check_distinct([*self.id_columns, *outputs])
        named = {name: f"id{at}" for at, name in enumerate(self.id_columns)} | dict(outputs)
        final = _select({self.dialect.name(name): named[name] for name in named}, self._source)
        definitions = ",\n".join(self._definitions)
        return (
            f"{self.dialect.preface}WITH {definitions}\n{final}\nORDER BY {self._source}.position\n"
        )


def _select(columns: Mapping[str, str], source: str) -> str:
    items = (alias if alias == value else f"{value} AS {alias}" for alias, value in columns.items())
    return "SELECT\n  " + ",\n  ".join(items) + f"\nFROM {source}"
