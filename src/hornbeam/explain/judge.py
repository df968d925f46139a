"""Judging a fitted model by a metric, as an evaluation set would."""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.ingest import Source
from hornbeam.data.labels import class_positions
from hornbeam.data.raw import RawColumn
from hornbeam.data.vectors import finite_numbers
from hornbeam.errors import DataError, ParameterError
from hornbeam.model.scoring import Scorer
from hornbeam.objectives.base import Target
from hornbeam.objectives.metrics import BoundMetric, bind_metrics
from hornbeam.objectives.registry import make_objective
from hornbeam.params import OBJECTIVES, Params, parse_params
from hornbeam.runtime.arrays import Floats, Integers
from hornbeam.runtime.team import Team

_LOSS_SETTINGS = ("quantiles", "huber_delta", "tweedie_power", "aft_distribution", "aft_scale")
# For a custom loss, or one that only a peer has, the usual loss of its link stands in.
_USUAL_OBJECTIVES = {"logit": "logistic", "softmax": "softmax", "log": "poisson"}


def loss_parameters(scorer: Scorer, metric: Any = None, random_state: Any = None) -> Params:
    name = scorer.objective
    if name not in OBJECTIVES:
        if metric is None and name != "custom":
            raise ParameterError(f"objective {name!r} has no metric of its own here: pass metric=")
        name = _USUAL_OBJECTIVES.get(scorer.link, "squared_error")
    settings = {setting: scorer.parameters.get(setting) for setting in _LOSS_SETTINGS}
    params = parse_params(
        settings | {"objective": name, "metric": metric, "random_state": random_state}
    )
    if len(params.metric) > 1:
        raise ParameterError(f"metric must be a single metric, not {metric!r}")
    return params


class Judge:
    """The truth about some rows, under the loss that ``params`` name.

    ``source`` keeps the rows whose weight is above zero. Metrics read the latest `predict`.
    """

    def __init__(
        self,
        scorer: Scorer,
        params: Params,
        source: Source,
        y: list[RawColumn],
        weights: Floats | None,
        groups: Integers | None,
        offset: Any,
    ) -> None:
        offset = scorer.checked_offset(offset, source.n_rows)
        if weights is not None and not weights.all():
            rows = np.flatnonzero(weights)
            source, y = source.take(rows), [column.take(rows) for column in y]
            weights, groups, offset = (
                None if each is None else each[rows] for each in (weights, groups, offset)
            )
        if scorer.classes is not None and len(y) == 1:
            values = class_positions(y[0], scorer.classes)[None]
        else:
            values = finite_numbers(y, "y", allow_infinity=params.objective == "aft")
        n_classes = None if scorer.classes is None else max(2, len(scorer.classes))
        self.objective = make_objective(params, len(values), n_classes)
        if self.objective.n_outputs != scorer.forest.n_outputs:
            raise DataError(
                f"y is a target for {self.objective.n_outputs} outputs, but the model has "
                f"{scorer.forest.n_outputs}"
            )
        self.source, self.target = source, Target(values, weights, groups)
        self.objective.check(self.target)
        self.scores = np.zeros((self.objective.n_outputs, source.n_rows))
        self._scorer, self._params, self._offset = scorer, params, offset

    def predict(self, table: Any, n_jobs: int | None = None) -> None:
        """``table`` is ``source``, or a variation of it."""
        # The stand-in for a loss with the log1p link is squared error, which reads predictions.
        raw = self._scorer.link != "log1p"
        self.scores[:] = self._scorer.predict(table, raw=raw, offset=self._offset, n_jobs=n_jobs).T

    def metric(self, name: str | None = None) -> BoundMetric:
        """By default that of the parameters, or else the objective's own."""
        params = self._params if name is None else replace(self._params, metric=(name,))
        return bind_metrics(params, self.objective, self.target, self.scores, Team(1))[0]
