"""Scores a Dask frame or array, partition by partition."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from hornbeam.dask.clients import checked_client
from hornbeam.dask.partitions import (
    Dataset,
    Piece,
    check_collection,
    check_index,
    in_whole_rows,
    line_up,
    read_piece,
)
from hornbeam.errors import DataError, ParameterError
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array

# Called as score(X, offset=...) on rows in memory.
Score = Callable[..., Array]


def _send(client: Client, score: Score) -> Any:
    """As a task, which each worker fetches once, and which Dask can repeat after a loss."""
    return client.submit(copy.copy, score, pure=False)


def _score_block(X: Any, offset: Any, score: Score) -> Array:
    check_index(X, offset, "offset")
    return score(X, offset=offset)


def _score_frame(X: Any, offset: Any, score: Score, labels: Sequence[Any] | None) -> Any:
    scores = _score_block(X, offset, score)
    if scores.ndim == 1:
        return pd.Series(scores, X.index, name="prediction")
    return pd.DataFrame(scores, X.index, labels)


def _partitioned_like(X: Any, offset: Any) -> Any:
    check_collection(offset, "offset")
    offset = in_whole_rows(offset)
    if isinstance(X, da.Array):
        offset = offset if isinstance(offset, da.Array) else offset.to_dask_array()
        if X.shape[0] == offset.shape[0]:  # unknown lengths are NaN
            offset = offset.rechunk({0: X.chunks[0]})
    if offset.npartitions != X.npartitions:
        raise DataError(
            f"X has {X.npartitions} partitions, but offset has {offset.npartitions}: "
            "take both from one Dask frame"
        )
    if isinstance(offset, da.Array) and not isinstance(X, da.Array):
        return dd.from_dask_array(offset, index=X.index)
    return offset


def score_lazily(
    client: Client, score: Score, X: Any, offset: Any, labels: Sequence[Any] | None = None
) -> Any:
    """An array for an array. For a frame, a series, or a frame whose columns are ``labels``."""
    check_collection(X, "X")
    X = in_whole_rows(X)
    is_lazy = not (offset is None or np.isscalar(offset))
    offset = _partitioned_like(X, offset) if is_lazy else offset
    # Scoring no rows shows the type of the result, and any mistake in the columns or options.
    no_offset = np.empty((0, *offset.shape[1:])) if is_lazy else offset
    sent = dask.delayed(_send(client, score))
    if not isinstance(X, da.Array):
        empty = _score_frame(X._meta, no_offset, score, labels)
        return dd.map_partitions(
            _score_frame, X, offset, sent, labels, meta=empty, enforce_metadata=False
        )
    empty = score(np.empty((0, X.shape[1]), X.dtype), offset=no_offset)
    return da.blockwise(
        _score_block, "ik"[: empty.ndim],
        X, "ij",
        offset, "il"[: offset.ndim] if is_lazy else None,
        sent, None,
        new_axes={"k": empty.shape[1]} if empty.ndim == 2 else None,
        concatenate=True,
        align_arrays=False,
        meta=empty,
    )  # fmt: skip


def _score_piece(score: Score, piece: Piece) -> dict[str, Array]:
    arguments = read_piece(piece)
    arguments["X"] = score(arguments["X"], offset=arguments.pop("offset", None))
    return {name: np.asarray(values) for name, values in arguments.items()}


def collect_scores(
    client: Client, score: Score, dataset: Dataset
) -> tuple[Array, dict[str, Array]]:
    """The scores of a dataset's rows, and its vectors but for the offset, in this process."""
    sent = _send(client, score)
    pieces = [piece for span in line_up(client, dataset) for piece in span.pieces.values()]
    parts = client.gather([client.submit(_score_piece, sent, each, pure=False) for each in pieces])
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return joined.pop("X"), joined


def predict(
    client: Client,
    model: Model,
    X: Any,
    *,
    raw: bool = False,
    offset: Any = None,
    n_rounds: int | None = None,
    n_jobs: int | None = 1,
    device: str | None = None,
) -> Any:
    """`Model.predict` on each partition, lazily. ``n_jobs`` is the threads for one partition.

    An array gives an array. A frame gives a series, or a frame if there are several outputs.
    """
    client = checked_client(client)
    if not isinstance(model, Model):
        raise ParameterError(f"model must be a Model, not a {type(model).__name__}")
    score = functools.partial(
        model.predict, raw=raw, n_rounds=n_rounds, n_jobs=n_jobs, device=device
    )
    return score_lazily(client, score, X, offset, model.classes)
