"""The limits on model files, and the checks that every reader and writer shares."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from hornbeam.data.hashed import HashedColumn
from hornbeam.data.schema import Schema
from hornbeam.errors import ExportError, ModelFileError
from hornbeam.runtime.arrays import Array

MAX_FILE_BYTES = 2**32
# Text takes many times its size once parsed.
MAX_FOREIGN_FILE_BYTES = 2**30
# These three bound what a few bytes of another library's file can make us allocate.
MAX_COLUMNS = 2**21
MAX_OUTPUTS = 2**16
MAX_LISTED_CATEGORIES = 50_000_000

_PARSING_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def require_labels(schema: Schema) -> None:
    for index in schema.transformed_indexes:
        column = schema.columns[index]
        if isinstance(column, HashedColumn) and not column.is_labelled:
            raise ExportError(
                f"CatBoost kept only hashes for the categories of {column.name!r}: save the model "
                "with save_model(path, format='json', pool=training_pool), and load that"
            )


@contextlib.contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turns the errors that a malformed structure causes into a `ModelFileError`."""
    try:
        # Whatever overflows is infinite, and `Forest.validate` refuses it.
        with np.errstate(all="ignore"):
            yield
    except ModelFileError:
        raise
    except _PARSING_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ModelFileError(f"it is a damaged or truncated {what}: {cause:.200}") from None


def one(value: Any, *types: type) -> Any:
    """A parsed value, which must have one of these types."""
    if type(value) not in types:
        raise TypeError(f"a value has the unexpected type {type(value).__name__}")
    return value


def each(values: Any, *types: type) -> tuple[Any, ...]:
    """The items of a parsed list, which must have one of these types."""
    return tuple(one(value, *types) for value in one(values, list))


def numbers(values: Any, dtype: Any, length: int | None = None) -> Array:
    """A parsed list as an array. Neither text nor, for integers, a fraction is converted."""
    array = np.asarray(values)
    kinds = "iuf" if np.dtype(dtype).kind == "f" else "biu"
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise TypeError("a list of numbers holds something else")
    if length is not None and len(array) != length:
        raise ValueError(f"a list has {len(array)} items instead of {length}")
    return array.astype(dtype)


def counted(count: int, limit: int, things: str) -> int:
    if not 0 <= count <= limit:
        raise ModelFileError(f"it claims {count:,} {things}, and the limit is {limit:,}")
    return count
