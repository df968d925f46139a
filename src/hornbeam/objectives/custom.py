"""A loss given as a user's function of ``(y, margins)``."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives import constants
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.checks import require_finite
from hornbeam.objectives.pointwise import Logistic
from hornbeam.objectives.softmax import Softmax
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Floats3D
from hornbeam.runtime.processor import Processor


def rows_first(values: Array) -> Array:
    """A copy of a (columns, rows) array, shaped as users have it: (rows,) or (rows, columns)."""
    return (values[0] if len(values) == 1 else values.T).copy()


def read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # compiled functions may have none
        return inspect.signature(lambda *arguments: None)


def bind_user_function(
    function: Callable[..., Any], objective: Objective, target: Target, **keywords: Array
) -> Callable[[Array], Any]:
    """Fix all but the second argument. Classes are passed as integers; groups, if asked for."""
    y = rows_first(target.values)
    if objective.link in ("logit", "softmax") and not target.anywhere(np.ravel(y != y.round())):
        y = y.astype(np.int64)
    signature = signature_of(function)
    if target.groups is not None and "groups" in signature.parameters:
        keywords["groups"] = target.groups
    try:
        signature.bind(y, y, **keywords)
    except TypeError as error:
        raise ParameterError(
            f"an objective takes (y, margins) and a metric (y, prediction), but {function!r} "
            f"takes {signature}: {error}"
        ) from None
    y, keywords = read_only(y), {name: read_only(each) for name, each in keywords.items()}
    return lambda second: function(y, second, **keywords)


def _checked(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, np.float64)
    if array.shape != shape and not (name == "hessian" and array.ndim == 0):
        raise ParameterError(
            f"the objective function returned a {name} of shape {array.shape} for margins of "
            f"shape {shape}"
        )
    if not np.isfinite(array).all():
        raise DataError(f"the objective function returned a {name} that holds NaN or infinity")
    return array.T


def _derivatives(function: Callable[[Array], Any], scores: Floats2D) -> tuple[Array, Array]:
    """A worker with no rows of an evaluation set does not trouble the function."""
    if not scores.size:
        return scores, scores
    margins = rows_first(scores)
    returned = function(margins)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ParameterError("the objective function must return (gradient, hessian)")
    gradient, hessian = returned
    return _checked(gradient, "gradient", margins.shape), _checked(
        hessian, "hessian", margins.shape
    )


class Custom(Objective):
    name, default_metric = "custom", "loss_change"

    def __init__(self, function: Callable[..., Any], n_columns: int, n_classes: int | None) -> None:
        self._function = function
        self.n_outputs, self.vector_leaves = n_columns, n_columns > 1
        self._standard: Objective | None = None
        if n_classes is not None:
            self._standard = Softmax(n_classes) if n_classes > 2 else Logistic(n_columns)
            self.link, self.n_outputs = self._standard.link, self._standard.n_outputs

    def check(self, target: Target) -> None:
        require_finite(target.values, "an objective function", target.peers)

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        if self._standard is not None:
            return self._standard.best_constant(target, offset)
        return constants.solve(self, target, offset, np.zeros(self.n_outputs))

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        function = bind_user_function(self._function, self, target)
        weights = 1.0 if target.weights is None else processor.send(target.weights)
        has_curved = False

        def update() -> None:
            nonlocal has_curved
            gradient, hessian = _derivatives(function, processor.fetch(scores))
            has_curved = has_curved or bool(target.anywhere(np.ravel(hessian > 0)))
            if not has_curved:
                raise ParameterError(
                    "the objective function returned no positive hessian, so no tree could grow: "
                    "return 1 for a loss without curvature"
                )
            np.multiply(processor.send(gradient), weights, out=gradients[..., 0])
            np.multiply(np.maximum(processor.send(hessian), 0), weights, out=gradients[..., 1])

        return update

    def bind_loss(
        self, target: Target, scores: Floats2D, processor: Processor
    ) -> Callable[[], float]:
        """The change in the mean loss since now, though the function only gives derivatives.

        Each call integrates the gradient along the margins' last step, by the trapezium rule.
        """
        gradients = processor.send(np.empty((*scores.shape, 2)))
        update = self.bind(target, scores, gradients, processor)
        update()
        weight = target.total_weight
        last_scores, last_slopes, change = scores.copy(), gradients[..., 0].copy(), 0.0

        def loss() -> float:
            nonlocal change
            update()
            slopes = gradients[..., 0]
            own = float(((slopes + last_slopes) * (scores - last_scores)).sum())
            change += sum(target.peers.gather(own)) / (2 * weight)
            last_scores[:], last_slopes[:] = scores, slopes
            return change

        return loss
