"""What the report says about each of the model's columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hornbeam.credit.bands import Bands
from hornbeam.credit.card import Card
from hornbeam.credit.monotonicity import Monotonicity, check_monotonicity
from hornbeam.credit.report.samples import Sample
from hornbeam.credit.stability import stability_index
from hornbeam.data.columns import Column
from hornbeam.explain.importance import shap_importance, split_totals
from hornbeam.explain.labels import is_on_scale
from hornbeam.runtime.arrays import Array, Floats, Integers

DRAWN_ROWS = 1000
MOST_DETAILED = 30
_BANDS = 10


@dataclass(frozen=True, eq=False)
class Effect:
    """Partial dependence in points, less the mean score. ``on_scale`` values have an order."""

    labels: Array
    points: Floats
    on_scale: Array


@dataclass(frozen=True, eq=False)
class Profile:
    """``outcomes`` has a table by band for each sample, and ``psi`` a figure for each later one.

    ``mean_points`` is the mean size of the column's SHAP values.
    """

    column: Column
    mean_points: float
    gain_share: float
    bands: Bands
    outcomes: list[dict[str, Array]]
    psi: list[float]
    monotonicity: Monotonicity | None
    effect: Effect | None

    @property
    def used_bands(self) -> Integers:
        return np.flatnonzero(sum(table["weight"] for table in self.outcomes))


def profile_columns(card: Card, samples: Sequence[Sample]) -> list[Profile]:
    """From the most important column. The first sample is the development sample."""
    model, development = card.scoring_model, samples[0]
    drawn = _draw_rows(development.weights)
    mean_points = card.factor * shap_importance(model, development.table.take(drawn))
    gain, monotonicity = split_totals(model, "gain"), check_monotonicity(model)
    profiles = []
    for rank, at in enumerate(np.argsort(-mean_points, kind="stable").tolist()):
        column = model.schema.columns[at]
        bands = Bands(column, development.table.column(at), development.weights, _BANDS)
        assigned = [bands.assign(sample.table.column(at)) for sample in samples]
        outcomes = [
            sample.outcomes(band, len(bands.labels))
            for sample, band in zip(samples, assigned, strict=True)
        ]
        is_detailed = rank < MOST_DETAILED
        effect = _effect(card, development, column, drawn, assigned[0]) if is_detailed else None
        profiles.append(
            Profile(
                column=column,
                mean_points=mean_points[at],
                gain_share=gain[at] / gain.sum() if gain.any() else np.nan,
                bands=bands,
                outcomes=outcomes,
                psi=[stability_index(outcomes[0]["share"], each["share"]) for each in outcomes[1:]],
                monotonicity=monotonicity.get(column.name),
                effect=effect,
            )
        )
    return profiles


def _draw_rows(weights: Floats) -> Integers:
    """Rows that stand for the sample with equal weights: the same ones in every report."""
    rng = np.random.default_rng(0)
    if np.ptp(weights):
        return rng.choice(len(weights), DRAWN_ROWS, p=weights / weights.sum())
    return rng.choice(len(weights), min(len(weights), DRAWN_ROWS), replace=False)


def _effect(card: Card, sample: Sample, column: Column, drawn: Integers, band: Integers) -> Effect:
    # A row from every band joins those drawn, so that even the rarest code is on the grid.
    rows = np.append(drawn, np.unique(band, return_index=True)[1])
    dependence = card.scoring_model.partial_dependence(
        sample.source.take(rows),
        column.name,
        raw=True,
        offset=None if sample.offset is None else sample.offset[rows],
    )
    scores = card.intercept + card.slope * dependence.individual[: len(drawn)].mean(axis=0)
    return Effect(
        np.array(dependence.labels, object),
        scores - sample.score[drawn].mean(),
        is_on_scale(column, dependence.encoded_grid),
    )
