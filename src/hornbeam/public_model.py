"""`Model`, the face that users see of a fitted forest."""

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hornbeam.data.raw import Name
from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import ParameterError
from hornbeam.explain.dependence import Dependence, partial_dependence
from hornbeam.explain.explainer import Background, explainer_of
from hornbeam.explain.importance import shap_importance, split_totals
from hornbeam.explain.permutation import permutation_importance
from hornbeam.explain.summary import summarise_model
from hornbeam.formats import native
from hornbeam.formats.export import export_model
from hornbeam.formats.files import write_file
from hornbeam.model.scoring import Scorer
from hornbeam.params import parse_params
from hornbeam.public_explanation import Explanation
from hornbeam.runtime.arrays import Array

if TYPE_CHECKING:
    from hornbeam.engines.cuda.scoring import DeviceScorer

_HOST = (None, "cpu")
_MANY_ROWS = 4096
_IMPORTANCE_OPTIONS = dict.fromkeys(("gain", "split", "cover", "shap"), ()) | {
    "permutation": ("metric", "n_repeats", "random_state", "sample_weight", "offset", "groups")
}


class Model(Scorer):
    """A fitted model. It is immutable, carries its schema, and is safe to share between threads."""

    @functools.cached_property
    def _on_cards(self) -> dict[str, "DeviceScorer"]:
        return {}

    def _on_card(self, device: Any, n_jobs: Any) -> "DeviceScorer":
        device = parse_params({"device": device, "n_jobs": n_jobs}).device
        from hornbeam.engines.cuda.scoring import scorer_on

        return scorer_on(device, self, self._on_cards)

    def predict(
        self,
        X: Any,
        *,
        raw: bool = False,
        offset: Any = None,
        n_rounds: int | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> Array:
        """The mean or probability of each row, or its margin if ``raw``.

        The shape is (rows,) for one output, and otherwise (rows, outputs). ``offset`` is added to
        the margin. ``n_rounds`` uses only the first rounds. ``n_jobs`` limits the threads.
        ``device`` is ``cpu`` unless set to ``cuda`` or ``cuda:N``.
        """
        scorer = self if device in _HOST else self._on_card(device, n_jobs)
        return Scorer.predict(scorer, X, raw=raw, offset=offset, n_rounds=n_rounds, n_jobs=n_jobs)

    def leaves(
        self,
        X: Any,
        *,
        n_rounds: int | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> Array:
        """The leaf of each row in each tree, as its ``node`` in `trees`. Shape (rows, trees)."""
        scorer = self if device in _HOST else self._on_card(device, n_jobs)
        return Scorer.leaves(scorer, X, n_rounds=n_rounds, n_jobs=n_jobs)

    def explain(
        self,
        X: Any,
        *,
        background: Any = None,
        interactions: bool = False,
        offset: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> Explanation:
        """Exact SHAP values of each row and column, in margin units. A dict is one row.

        They compare a row with the training data, as the trees' covers record it, or with every
        row of ``background``: a table, or the result of `prepare_background`. A GPU, chosen
        by ``device``, takes no background.
        """
        card = None if device in _HOST else self._on_card(device, n_jobs)
        explainer = explainer_of(self) if card is None else card.explainer
        if isinstance(X, Mapping):
            table: Table = DenseTable(self._row_encoder.encode(X).T, 1)
        else:
            table = self.schema.encode(X)
        return Explanation.of(self, explainer, table, background, interactions, offset, n_jobs)

    def prepare_background(self, X: Any) -> Background:
        """Do once the work that each ``explain(..., background=X)`` would repeat."""
        return Background.of(self, X, _MANY_ROWS)

    def importance(
        self, kind: str = "gain", X: Any = None, y: Any = None, **options: Any
    ) -> dict[Name, float]:
        """How much the model relies on each column, in the order of the columns.

        ``gain``, ``split`` and ``cover`` are totals over the column's splits. ``shap`` is the mean
        absolute SHAP value on ``X``. ``permutation`` is how much worse a metric gets on ``X`` and
        ``y`` when the column is shuffled; its ``options`` are ``metric``, ``n_repeats``,
        ``random_state``, ``sample_weight``, ``offset`` and ``groups``.
        """
        if kind not in _IMPORTANCE_OPTIONS:
            raise ParameterError(f"kind must be one of {list(_IMPORTANCE_OPTIONS)}, not {kind!r}")
        if unknown := [name for name in options if name not in _IMPORTANCE_OPTIONS[kind]]:
            raise ParameterError(f"importance of kind {kind!r} takes no {unknown[0]!r}")
        if kind == "permutation":
            if X is None or y is None:
                raise ParameterError("importance of kind 'permutation' needs X and y")
            amounts = permutation_importance(self, X, y, **options)
        elif kind == "shap":
            if X is None:
                raise ParameterError("importance of kind 'shap' needs X")
            amounts = shap_importance(self, self.schema.encode(X))
        else:
            amounts = split_totals(self, kind)
        return dict(zip(self.schema.names, amounts.tolist(), strict=True))

    def partial_dependence(
        self, X: Any, column: Name, *, grid: Any = 20, raw: bool = False, offset: Any = None
    ) -> Dependence:
        """What `predict` gives for the rows of ``X`` as one column takes each value of a grid.

        ``grid`` is a list of values, or how many quantiles or commonest categories to take from
        ``X``; the special and missing values found there are added to those.
        """
        return partial_dependence(self, X, column, grid, raw, offset)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. An interrupted write leaves any old file as it was."""
        write_file(path, native.to_bytes(self))

    def export(
        self, path: str | os.PathLike[str], format: str | None = None, **options: Any
    ) -> None:
        """Write the model as ``onnx``, ``lightgbm``, ``xgboost`` or ``sql``; by default, as the
        suffix of ``path`` says. `docs/deploying.md` lists each format's ``options``."""
        export_model(self, path, format, **options)

    def __repr__(self) -> str:
        return summarise_model(self).as_text()

    def _repr_html_(self) -> str:
        return summarise_model(self).as_html()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (native.to_bytes(self),)


def _from_bytes(content: bytes) -> Model:
    return Model.of(native.from_bytes(content))
