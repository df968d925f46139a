"""`train` on a cluster, and the `fit` behind it that estimators share."""

import os
from collections.abc import Sequence
from typing import Any

from distributed import Client

from hornbeam.dask.clients import checked_client
from hornbeam.dask.member import Job
from hornbeam.dask.partitions import Dataset, line_up
from hornbeam.dask.placement import share_out
from hornbeam.dask.supervision import Supervisor
from hornbeam.errors import ParameterError, blaming
from hornbeam.params import Params, parse_params
from hornbeam.public_model import Model
from hornbeam.training.checkpoint_file import Checkpoint, open_checkpoint
from hornbeam.training.fitting import (
    checked_callbacks,
    emit_warnings,
    named_sets,
    starting_model,
)
from hornbeam.training.problem import Purpose
from hornbeam.training.progress import Callback, Fit


def _as_dataset(rows: Any) -> Dataset:
    if isinstance(rows, Dataset):
        return rows
    if not (isinstance(rows, tuple | list) and len(rows) == 2):
        raise ParameterError(
            "with Dask, eval_set must be a list of (X, y) pairs or of hornbeam.dask.Dataset"
        )
    return Dataset(*rows)


def fit(
    client: Client,
    dataset: Dataset,
    params: Params,
    purpose: Purpose | None,
    eval_set: Any,
    callbacks: Sequence[Callback] | None,
    init_model: Any,
    checkpoint: Checkpoint | None,
) -> Fit:
    callbacks, start = checked_callbacks(callbacks), starting_model(init_model)
    with blaming("eval_set"):
        sets = {name: _as_dataset(each) for name, each in named_sets(eval_set, Dataset).items()}
    spans = [line_up(client, dataset)]
    with blaming("eval_set"):
        spans += [line_up(client, each) for each in sets.values()]
    saved = (checkpoint.name, checkpoint.interval, checkpoint.content) if checkpoint else None
    job = Job(params, purpose, tuple(sets), bool(callbacks), start, saved)
    result = Supervisor(client, job, share_out(client, spans), callbacks, checkpoint).run()
    emit_warnings(result)
    return result


def train(
    client: Client,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    groups: Any = None,
    time: Any = None,
    eval_set: Any = None,
    callbacks: Sequence[Callback] | None = None,
    init_model: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_interval: float | None = None,
    **params: Any,
) -> Model:
    """`hornbeam.train` for Dask frames and arrays. Each worker fits on the partitions it holds.

    ``eval_set`` holds ``(X, y)`` pairs or `hornbeam.dask.Dataset`. Callbacks run in this process,
    and ``checkpoint`` is a path on this machine. A lost worker raises `hornbeam.ClusterError`.
    """
    client, checked = checked_client(client), parse_params(params)
    dataset = Dataset(X, y, sample_weight, offset=offset, groups=groups, time=time)
    opened = open_checkpoint(checkpoint, checkpoint_interval)
    return fit(client, dataset, checked, None, eval_set, callbacks, init_model, opened).model
