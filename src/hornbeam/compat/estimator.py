"""What the peers' scikit-learn estimators share: any training parameter is also one of theirs."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from hornbeam.errors import ParameterError
from hornbeam.runtime.arrays import Array


class Estimator(BaseEstimator):
    defaults: ClassVar[dict[str, Any]]

    def __init__(self, **params: Any) -> None:
        self._names: tuple[str, ...] = ()
        self.set_params(**self.defaults | params)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*self._names, *self._get_param_names())}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            setattr(self, name, value)
        self._names = tuple(dict.fromkeys((*self._names, *params)))
        return self

    def _changed_params(self) -> dict[str, Any]:
        """Leaving the defaults out lets any alias take their place."""
        return {
            name: value
            for name, value in self.get_params().items()
            if name not in self.defaults or repr(value) != repr(self.defaults[name])
        }

    def __repr__(self) -> str:
        changed = (f"{name}={value!r}" for name, value in sorted(self._changed_params().items()))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return "_booster" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _fitted(self, name: str = "_booster") -> Any:
        check_is_fitted(self)
        return getattr(self, name)

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted().model.schema.columns)

    @property
    def feature_names_in_(self) -> Array:
        schema = self._fitted().model.schema
        if not schema.named:
            raise AttributeError("feature_names_in_ needs a fit on a table with column names")
        return np.array(schema.names, object)


def by_evaluation_set(count: int, **lists: Any) -> list[tuple[Any, ...]]:
    """Each set's item from every list. A list may be None, or a dict by position."""
    columns = []
    for name, items in lists.items():
        if items is None or isinstance(items, dict):
            items = [(items or {}).get(index) for index in range(count)]
        if len(items) != count:
            raise ParameterError(
                f"{name} must have an item for each of the {count} evaluation sets"
            )
        columns.append(items)
    return list(zip(*columns, strict=True))


def both_classes(probability: Array) -> Array:
    return np.column_stack([1 - probability, probability]) if probability.ndim == 1 else probability
