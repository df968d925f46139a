"""The columns that `predict` and `explain` write for a batch of rows."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from hornbeam.cli.arrow import from_numpy, from_texts
from hornbeam.cli.datasets import label_among
from hornbeam.cli.inputs import Batch
from hornbeam.cli.options import Scale
from hornbeam.cli.outputs import Columns
from hornbeam.errors import ParameterError
from hornbeam.explain.labels import output_labels
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array

if TYPE_CHECKING:
    from hornbeam.credit import Scorecard

_QUIET_SECONDS = 2


def scorecard(model: Model, scale: Scale, population: Any = None) -> "Scorecard":
    from hornbeam.credit import Scorecard

    given = {name: value for name, value in dataclasses.asdict(scale).items() if value is not None}
    if "bad_label" in given:
        given["bad_label"] = label_among(model.classes or (), scale.bad_label)
    return Scorecard(model, population=population, **given)


def refuse_unused(scale: Scale, needed: str) -> None:
    for name, value in dataclasses.asdict(scale).items():
        if value is not None:
            raise ParameterError(f"--{name.replace('_', '-')} only acts with {needed}")


def with_ids(batches: Iterable[Batch], compute: Callable[[Batch], Columns]) -> Iterator[Columns]:
    with tqdm(unit="row", unit_scale=True, delay=_QUIET_SECONDS, disable=None, leave=False) as bar:
        for batch in batches:
            columns = batch.ids + compute(batch)
            bar.update(len(columns[0][1]))
            yield columns


def _by_output(name: str, values: Array, labels: Sequence[Any]) -> Columns:
    if values.ndim == 1:
        return [(name, from_numpy(values))]
    return [(f"{name}_{label}", from_numpy(values[:, at])) for at, label in enumerate(labels)]


def predictions(model: Model, raw: bool, n_jobs: int | None, batch: Batch) -> Columns:
    values = model.predict(batch.X, raw=raw, offset=batch.offset, n_jobs=n_jobs)
    labels = output_labels(model)
    if values.ndim == 1 or model.classes is None:
        return _by_output("prediction", values, labels)
    is_text = isinstance(labels[0], str)
    names = from_texts(labels) if is_text else from_numpy(np.array(labels))
    likeliest = names.take(from_numpy(values.argmax(axis=1)))
    return [
        ("prediction", likeliest),
        *_by_output("margin" if raw else "probability", values, labels),
    ]


def compute_scores(card: "Scorecard", raw: bool, n_jobs: int | None, batch: Batch) -> Columns:
    """Return the prediction for the second class and the score, both with the card's odds."""
    score = card.score(batch.X, offset=batch.offset, n_jobs=n_jobs)
    is_bad_second = card.slope < 0
    if card.odds_correction == 1:
        columns = predictions(card.scoring_model, raw, n_jobs, batch)
    elif raw:
        columns = [("prediction", from_numpy((score - card.offset) / card.slope))]
    else:
        probability = card.probability(score)
        columns = [("prediction", from_numpy(probability if is_bad_second else 1 - probability))]
    if not (raw or is_bad_second):
        columns.append((f"probability_{card.classes[0]}", from_numpy(card.probability(score))))
    return [*columns, ("score", from_numpy(score))]


def contributions(model: Model, background: Any, batch: Batch) -> Columns:
    explanation = model.explain(batch.X, background=background, offset=batch.offset)
    labels = output_labels(model)
    columns = _by_output("base_value", explanation.row_base_values(), labels)
    for at, name in enumerate(model.schema.names):
        columns += _by_output(f"shap_{name}", explanation.values[:, at], labels)
    return columns


def reasons(card: "Scorecard", top: int, batch: Batch) -> Columns:
    columns = [("score", from_numpy(card.score(batch.X, offset=batch.offset)))]
    for name, cells in card.reasons(batch.X, top).table().items():
        if cells.dtype == object:
            texts = [None if cell is None else str(cell) for cell in cells.tolist()]
            columns.append((name, pa.array(texts, pa.string())))
        else:
            columns.append((name, pa.array(cells, mask=np.isnan(cells))))
    return columns
