"""The samples of a report, scored once, and how the score performs on each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.credit.card import Card
from hornbeam.credit.discrimination import gini, has_both_outcomes, ks
from hornbeam.credit.stability import psi
from hornbeam.credit.tables import calibration_table, grade_table, outcomes_by_band
from hornbeam.data.ingest import Source
from hornbeam.data.labels import class_positions
from hornbeam.data.table import Table
from hornbeam.data.vectors import finite_numbers
from hornbeam.errors import DataError, ParameterError, blaming
from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.training.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Sample:
    title: str
    source: Source
    table: Table
    bad: Floats
    weights: Floats
    offset: Floats | None
    score: Floats
    probability: Floats

    @classmethod
    def of(cls, card: Card, name: str, given: Any) -> "Sample":
        is_parts = isinstance(given, tuple | list) and len(given) in (2, 3)
        if not (is_parts or isinstance(given, Dataset)):
            raise ParameterError(f"{name} must be (X, y), (X, y, sample_weight) or a Dataset")
        with blaming(f"the {name} sample"):
            return cls._scored(card, name, (Dataset(*given) if is_parts else given).weighted_rows())

    @classmethod
    def _scored(cls, card: Card, name: str, dataset: Dataset) -> "Sample":
        if len(dataset.y) > 1:
            raise DataError("y must be one column of outcomes")
        positions = class_positions(dataset.y[0], card.classes)
        offset = None if dataset.offset is None else finite_numbers(dataset.offset, "offset").T
        score = card.score(dataset.source, offset=offset)
        return cls(
            title=name.replace("_", " ").capitalize(),
            source=dataset.source,
            table=card.model.schema.encode(dataset.source),
            bad=(positions == card.classes.index(card.settings["bad_label"])).astype(np.float64),
            weights=np.ones(len(score)) if dataset.weights is None else dataset.weights,
            offset=offset,
            score=score,
            probability=card.probability(score),
        )

    def outcomes(self, band: Integers, count: int) -> dict[str, Array]:
        return outcomes_by_band(band, count, self.bad, self.weights, self.probability)

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))


@dataclass(frozen=True, eq=False)
class Performance:
    """``gini`` and ``ks`` are NaN for a sample that has only one outcome."""

    sample: Sample
    overall: dict[str, float]
    gini: float
    ks: float
    brier: float
    log_loss: float
    mean_score: float
    psi: float
    calibration: dict[str, Array]
    grades: dict[str, Array]

    @classmethod
    def of(
        cls, card: Card, sample: Sample, development: Sample, floors: Mapping[str, float]
    ) -> "Performance":
        bad, score, weights = sample.bad, sample.score, sample.weights
        can_rank = has_both_outcomes(bad, weights)
        overall = sample.outcomes(np.zeros(len(bad), np.int64), 1)
        bad_log_odds = (card.offset - score) / card.factor
        return cls(
            sample=sample,
            overall={name: values.item() for name, values in overall.items()},
            gini=gini(bad, -score, weights) if can_rank else np.nan,
            ks=ks(bad, -score, weights) if can_rank else np.nan,
            brier=sample.mean((sample.probability - bad) ** 2),
            log_loss=sample.mean(np.logaddexp(0, (1 - 2 * bad) * bad_log_odds)),
            mean_score=sample.mean(score),
            psi=psi(
                development.score, score, expected_weight=development.weights, actual_weight=weights
            ),
            calibration=calibration_table(bad, sample.probability, weights),
            grades=grade_table(bad, score, weights, grades=floors, probability=sample.probability),
        )
