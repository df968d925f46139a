"""A model with a scale of points and a reference population: all that scores an applicant."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.credit.correction import class_weight_ratio
from hornbeam.credit.inputs import bad_position, number_above
from hornbeam.credit.reasons import Reason, Reasons, rank_losses
from hornbeam.data.rows import RowEncoder
from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import DataError, ParameterError, blaming
from hornbeam.explain.explainer import Background, explainer_of
from hornbeam.model.rerouting import route_unlearned_values
from hornbeam.objectives.links import INVERSE_LINKS
from hornbeam.param_values import checked_integer
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array, Floats

MAX_REASONS = 1000
_CHUNK_CELLS = 1 << 20
# A card explains applicants for as long as it lives, so every table of answers pays for itself.
_EXPECTED_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Population:
    """Encoded rows, and the mean of their margins without any offset."""

    rows: DenseTable
    mean_margin: float

    @classmethod
    def of(cls, model: Model, X: Any) -> "Population":
        with blaming("the population"):
            table = model.schema.encode(X)
        if not table.n_rows:
            raise DataError("the population has no rows")
        features = np.array([table.column(at) for at in range(table.n_features)], np.float64)
        mean_margin = float(model.predict(X, raw=True, offset=0.0).mean())
        return cls(DenseTable(features, table.n_rows), mean_margin)


class Card:
    """What the layers below `Scorecard` know of one.

    A score is ``offset + factor * log(good:bad odds)``, which is ``intercept + slope * margin``.
    """

    def __init__(
        self,
        model: Any,
        points: float = 600,
        odds: float = 50,
        pdo: float = 20,
        *,
        bad_label: Any = None,
        population: Any = None,
        oversampling: float = 1,
    ) -> None:
        self._model = model = _binary_model(model)
        self._points = number_above(points, "points", -math.inf)
        self._odds, self._pdo = number_above(odds, "odds"), number_above(pdo, "pdo")
        self._oversampling = number_above(oversampling, "oversampling")
        self._bad = bad_position(self.classes, bad_label)
        self._class_weight = class_weight_ratio(model, self._bad)
        forest = route_unlearned_values(model.forest, model.schema, 1 if self._bad else -1)
        self._scoring_model = model if forest is model.forest else replace(model, forest=forest)
        is_ready = population is None or isinstance(population, Population)
        self._population = (
            population if is_ready else Population.of(self._scoring_model, population)
        )

    @property
    def model(self) -> Model:
        return self._model

    @property
    def scoring_model(self) -> Model:
        """`model`, with each value that training never saw on the riskier side of every split."""
        return self._scoring_model

    @property
    def population(self) -> Population | None:
        return self._population

    @property
    def classes(self) -> tuple[Any, ...]:
        return self._model.classes or (0, 1)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make this card again, other than the model and the population."""
        return {
            "points": self._points,
            "odds": self._odds,
            "pdo": self._pdo,
            "bad_label": self.classes[self._bad],
            "oversampling": self._oversampling,
        }

    @property
    def odds_correction(self) -> float:
        """What the model's odds of a bad outcome are divided by: oversampling and class weights."""
        return self._oversampling * self._class_weight

    @property
    def factor(self) -> float:
        return self._pdo / math.log(2)

    @property
    def offset(self) -> float:
        return self._points - self.factor * math.log(self._odds)

    @property
    def intercept(self) -> float:
        return self.offset + self.factor * math.log(self.odds_correction)

    @property
    def slope(self) -> float:
        return -self.factor if self._bad else self.factor

    @property
    def reference_score(self) -> float:
        """The mean score of the population, without any offset. Reasons are shortfalls from it."""
        if self._population is None:
            return (
                self.intercept + self.slope * explainer_of(self._scoring_model).base_value().item()
            )
        return self.intercept + self.slope * self._population.mean_margin

    def score(self, X: Any, *, offset: Any = None, n_jobs: int | None = None) -> Floats:
        """The points of each row, unrounded. ``offset`` is in the model's margin units."""
        margins = self._scoring_model.predict(X, raw=True, offset=offset, n_jobs=n_jobs)
        return self.intercept + self.slope * margins

    def score_one(self, row: Any, *, offset: Any = None) -> float:
        """`score` for one applicant: a dict by column name, or a sequence in the columns' order."""
        margin = float(self._scoring_model.predict_one(row, raw=True, offset=offset))
        return self.intercept + self.slope * margin

    def probability(self, score: Any) -> Any:
        """The probability of the bad outcome at a score, or at each of an array of scores."""
        return INVERSE_LINKS["logit"]((self.offset - np.asarray(score, np.float64)) / self.factor)

    def reasons(self, X: Any, top: int = 4, *, n_jobs: int | None = None) -> Reasons:
        """For each row, the ``top`` columns that cost it most points against the population."""
        schema = self._model.schema
        table, chunk = schema.encode(X), max(1, _CHUNK_CELLS // schema.n_features)
        if table.n_rows <= chunk:
            return Reasons(schema.columns, self._rank(table, top, n_jobs))
        parts = [
            self._rank(table.take(slice(start, start + chunk)), top, n_jobs)
            for start in range(0, table.n_rows, chunk)
        ]
        return Reasons(schema.columns, np.concatenate(parts))

    def reasons_one(self, row: Any, top: int = 4) -> list[Reason]:
        """`reasons` for one applicant, given as for `score_one`."""
        table = DenseTable(self._row_encoder.encode(row).T, 1)
        return Reasons(self._model.schema.columns, self._rank(table, top))[0]

    def _rank(self, table: Table, top: int, n_jobs: int | None = None) -> Array:
        top = checked_integer("top", top, 1, MAX_REASONS)
        values = explainer_of(self._scoring_model).values(table, self._background, n_jobs)
        return rank_losses(-self.slope * values[..., 0], table, top)

    @functools.cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self._model.schema)

    @functools.cached_property
    def _background(self) -> Background | None:
        if self._population is None:
            return None
        mean_margin = np.array([self._population.mean_margin])
        return Background(self._scoring_model, self._population.rows, mean_margin, _EXPECTED_ROWS)


def _binary_model(given: Any) -> Model:
    model = getattr(given, "model_", given)
    if not isinstance(model, Model):
        raise ParameterError(
            f"model must be a Model or a fitted Classifier, not this {type(given).__name__}"
        )
    if model.link != "logit" or model.forest.n_outputs != 1:
        raise ParameterError(
            f"a scorecard needs the log-odds of one outcome, but the model has the objective "
            f"{model.objective!r} and {model.forest.n_outputs} output(s): use objective='logistic'"
        )
    return model
