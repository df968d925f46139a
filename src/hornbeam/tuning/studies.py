"""Opens the Optuna study of a search, new or resumed."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from hornbeam.errors import ParameterError
from hornbeam.objectives.metrics import BoundMetric
from hornbeam.training.problem import Problem
from hornbeam.training.record import record
from hornbeam.tuning.folds import Split

_NAME = "hornbeam"
_JOURNAL_START = b'{"op_code"'
_RANDOM_TRIALS = 8
_SAMPLED_ROWS = 256


def _fingerprint(problem: Problem, splits: Sequence[Split], is_built_in: bool) -> str:
    """Differs whenever the scores of two searches could not be compared."""
    examples, target = problem.examples, problem.examples.target
    described = problem.schema.names, record(problem), is_built_in
    digest = hashlib.sha256(repr(described).encode())
    sample = examples.table.take(slice(None, None, max(1, target.n_rows // _SAMPLED_ROWS)))
    features = sample.block(0, sample.n_rows, np.arange(min(sample.n_features, 4096))).columns
    rows = [part for split in splits for part in split]
    for array in (target.values, target.weights, target.groups, examples.offset, *features, *rows):
        digest.update(b"" if array is None else np.asarray(array, np.float64).tobytes())
    return digest.hexdigest()


def _journal(path: Path) -> JournalStorage:
    """Optuna would append to any file that it is given."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_JOURNAL_START)) not in (b"", _JOURNAL_START):
                raise ParameterError(f"{path} exists, and is not the file of a study")
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


@contextlib.contextmanager
def open_study(
    storage: str | os.PathLike[str] | None,
    problem: Problem,
    splits: Sequence[Split],
    metric: BoundMetric,
    is_built_in: bool,
) -> Iterator[optuna.Study]:
    """Optuna's log of each trial is held back while the block runs."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        study = optuna.create_study(
            storage=None if storage is None else _journal(Path(storage)),
            study_name=_NAME,
            direction="maximize" if metric.higher_is_better else "minimize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_min_trials=3),
            load_if_exists=True,
        )
        fingerprint = _fingerprint(problem, splits, is_built_in)
        if study.user_attrs.get("problem", fingerprint) != fingerprint:
            raise ParameterError(
                f"the study in {storage} is of other data, folds or parameters: name a new file"
            )
        study.set_user_attr("problem", fingerprint)
        # A resumed search must not draw the same first trials again.
        seed = (problem.params.random_state + len(study.trials)) % 2**32
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        yield study
    finally:
        optuna.logging.set_verbosity(verbosity)
