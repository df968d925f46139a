"""The kinds of value that parameters take: each one's description, check and normal form."""

import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.errors import ParameterError

_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Values:
    """``parse`` returns a value's normal form, or raises ValueError or TypeError."""

    description: str
    parse: Callable[[Any], Any]


class FunctionName(str):
    """How a model records a function among its parameters. Its file keeps only the text."""

    function: Callable[..., Any]


def _function(value: Any) -> Any:
    value = value.function if isinstance(value, FunctionName) else value
    return _checked(value, callable(value))


def _checked(value: Any, holds: bool) -> Any:
    if not holds:
        raise ValueError
    return value


def _is_a(value: Any, kind: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def integer(low: int, high: int = _LARGEST) -> Values:
    span = f"{low} or more" if high == _LARGEST else f"from {low} to {high:,}"
    return Values(
        f"an integer, {span}",
        lambda value: int(_checked(value, _is_a(value, numbers.Integral) and low <= value <= high)),
    )


def checked_integer(name: str, value: Any, low: int, high: int = _LARGEST) -> int:
    """For the argument of a function, which has no entry among the parameters."""
    if not (_is_a(value, numbers.Integral) and low <= value <= high):
        raise ParameterError(f"{name} must be {integer(low, high).description}, not {value!r}")
    return int(value)


def number(description: str, holds: Callable[[float], bool]) -> Values:
    return Values(
        f"a number {description}",
        lambda value: float(
            _checked(value, _is_a(value, numbers.Real) and abs(value) < 1e308 and holds(value))
        ),
    )


def choice(*options: str) -> Values:
    return Values(
        ", ".join(f"`{option}`" for option in options),
        lambda value: _checked(value, isinstance(value, str) and value in options),
    )


def either(first: Values, second: Values) -> Values:
    def parse(value: Any) -> Any:
        try:
            return first.parse(value)
        except (ValueError, TypeError):
            return second.parse(value)

    return Values(f"{first.description}; or {second.description}", parse)


def _several(value: Any) -> tuple[Any, ...]:
    """A list as a tuple, and a lone item as a tuple of one."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(item.item() if isinstance(item, np.generic) else item for item in items)


def _quantiles(value: Any) -> tuple[float, ...]:
    levels = tuple(map(OPEN_SHARE.parse, _several(value)))
    return _checked(levels, bool(levels) and list(levels) == sorted(set(levels)))


def _is_labelled_code(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[1], str)


def _special_values(value: Any) -> dict[Any, dict[Any, str]]:
    def labelled(codes: Any) -> dict[Any, str]:
        if isinstance(codes, list) and all(_is_labelled_code(each) for each in codes):
            codes = dict(codes)
        values = [
            _checked(code, _is_a(code, numbers.Real) and code == code) for code in _several(codes)
        ]
        labels = codes.values() if isinstance(codes, Mapping) else values
        return dict(zip(values, map(str, labels), strict=True))

    return {column: labelled(codes) for column, codes in _mapping(value).items()}


def _mapping(value: Any) -> dict[Any, Any]:
    """From a mapping, or from a list of pairs, which is how a model records one."""
    if isinstance(value, list) and all(isinstance(pair, list) for pair in value):
        value = dict(value)
    _checked(value, isinstance(value, Mapping))
    return dict(zip(_several(value.keys()), value.values(), strict=True))


def _directions(value: Any) -> dict[Any, int]:
    return {
        column: int(_checked(sign, sign in (-1, 0, 1))) for column, sign in _mapping(value).items()
    }


def _column_sets(value: Any) -> tuple[tuple[Any, ...], ...]:
    return tuple(_several(_checked(each, not np.isscalar(each))) for each in _several(value))


def _seed(value: Any) -> int:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return int.from_bytes(value.bytes(4))
    return int(integer(0, 2**63 - 1).parse(value))


POSITIVE = number("above 0", lambda value: value > 0)
NOT_NEGATIVE = number("of 0 or more", lambda value: value >= 0)
SHARE = number("above 0, up to 1", lambda value: 0 < value <= 1)
PROBABILITY = number("from 0 to 1", lambda value: 0 <= value <= 1)
OPEN_SHARE = number("between 0 and 1", lambda value: 0 < value < 1)
FLAG = Values("`True` or `False`", lambda value: bool(_checked(value, value in (True, False))))
FUNCTION = Values("a function", _function)
METRICS = Values(
    "a name, a `Metric`, a function, or a list of them",
    lambda value: tuple(
        each if isinstance(each, str) and not isinstance(each, FunctionName) else _function(each)
        for each in _several(value)
    ),
)
CLASS_WEIGHTS = Values(
    "`{label: weight}`",
    lambda value: {label: NOT_NEGATIVE.parse(weight) for label, weight in _mapping(value).items()},
)
JOBS = Values(
    "an integer other than 0",
    lambda value: int(_checked(value, _is_a(value, numbers.Integral) and value != 0)),
)
DEVICE = Values(
    "`cpu`, `cuda`, `cuda:N`",
    lambda value: _checked(value, bool(re.fullmatch("cpu|cuda(:[0-9]{1,4})?", value))),
)
QUANTILES = Values("one number or several, ascending, between 0 and 1", _quantiles)
COLUMNS = Values("a list of columns", _several)
SPECIAL_VALUES = Values("`{column: [codes]}` or `{column: {code: label}}`", _special_values)
DIRECTIONS = Values("`{column: 1 or -1}`", _directions)
COLUMN_SETS = Values("a list of lists of columns", _column_sets)
RECORD = Values("a dict", lambda value: dict(_checked(value, isinstance(value, Mapping))))
RECORDS = Values(
    "a list of dicts",
    lambda value: tuple(
        map(RECORD.parse, _checked(value, isinstance(value, list | tuple) and len(value) > 0))
    ),
)
SEED = Values("an integer, 0 or more, or a NumPy generator", _seed)
