"""Rows are matched by position, which is wrong if pandas indexes say that they were reordered."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw

from hornbeam.errors import DataError


def check_index_alignment(arguments: Mapping[str, Any]) -> None:
    """Refuse pandas objects, given by name, that have the same index labels in different orders."""
    indexes = {
        name: value.index
        for name, value in arguments.items()
        if nw.dependencies.is_pandas_dataframe(value) or nw.dependencies.is_pandas_series(value)
    }
    checked: dict[str, Any] = {}
    for name, index in indexes.items():
        if any(index.equals(other) for other in checked.values()):
            continue
        for other_name, other in checked.items():
            if len(index) == len(other) and index.isin(other).all() and other.isin(index).all():
                raise DataError(
                    f"{name} has the index labels of {other_name} in another order, but rows are "
                    f"matched by position: pass {name}.loc[{other_name}.index], or "
                    f"{name}.to_numpy() if the positions are right"
                )
        checked[name] = index
