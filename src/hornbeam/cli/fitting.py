"""The commands that make a model. Each imports its machinery late, so that help is quick."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import hornbeam
from hornbeam.cli.messages import note
from hornbeam.cli.options import Flags, Output, Reading, Roles
from hornbeam.cli.settings import as_toml, read_settings
from hornbeam.errors import ParameterError
from hornbeam.params import parse_params


def train(
    data: Path,
    /,
    *,
    output: Output,
    validation: Path | None = None,
    init_model: Path | None = None,
    cache_dir: Path | None = None,
    checkpoint: Path | None = None,
    checkpoint_interval: float | None = None,
    roles: Roles = Roles(),
    reading: Reading = Reading(),
    flags: Flags = Flags(),
) -> None:
    """Fit a model to a file.

    A target of text, or of two values, is classified. Other integers with few values could be
    classes or amounts, so they need --objective.

    Parameters
    ----------
    data
        A CSV, Excel, Parquet or LibSVM file, or a folder of Parquet files, which need not fit in
        memory.
    output
        The model file to write.
    validation
        A file like DATA, for metrics and early stopping.
    init_model
        A model to continue.
    cache_dir
        Where the binned rows of a folder go; by default the system's temporary folder. With it, a
        single Parquet file is streamed too.
    checkpoint
        A file that records the fit as it goes, so that the same command resumes it.
    checkpoint_interval
        Seconds between writes of the checkpoint. Default: 60.
    """
    from hornbeam.cli.datasets import cache_for, labelled_set, training_set
    from hornbeam.cli.outputs import check_output
    from hornbeam.runtime.threads import thread_count

    start = init_model and hornbeam.load(init_model)
    if start:
        reading = reading.with_saved(start.file_options)
    settings, files = read_settings(flags, reading)
    for path in filter(None, (output, checkpoint)):
        check_output(path, data, validation, init_model, *files)
    if checkpoint and checkpoint.resolve() == output.resolve():
        raise ParameterError("--checkpoint and --output name the same file")
    opened = None
    if checkpoint or checkpoint_interval is not None:
        from hornbeam.training.checkpoint_file import open_checkpoint

        opened = open_checkpoint(checkpoint, checkpoint_interval)
    threads = thread_count(settings.get("n_jobs"))
    cache = cache_for(data, cache_dir)
    if start:
        dataset, options = labelled_set(
            data, start.schema, start.classes, roles, reading, threads, cache
        )
    else:
        dataset, settings, options = training_set(data, roles, reading, settings, threads, cache)
    # These were imported while the file was read.
    from hornbeam.training.fitting import fit
    from hornbeam.training.problem import pose

    params, sets = parse_params(settings), {}
    if validation:
        like: Any = start or pose(dataset, params, None, None)
        cache = cache_for(validation, cache_dir) if validation.is_dir() else None
        reading = reading.with_saved(options.to_json())
        sets["validation"], _ = labelled_set(
            validation, like.schema, like.classes, roles, reading, threads, cache
        )
    try:
        result = fit(dataset, params, eval_set=sets, init_model=start, checkpoint=opened)
    except hornbeam.Interrupted as stop:
        # Beside the output, since a finished model may be there.
        partial = output.with_name(f"{output.stem}.interrupted{output.suffix}")
        check_output(partial, data, validation, init_model, checkpoint, *files)
        replace(stop.model, file_options=options.to_json()).save(partial)
        note(f"Wrote the {stop.model.n_rounds:,} rounds so far to {partial}")
        raise
    replace(result.model, file_options=options.to_json()).save(output)
    note(f"Wrote {output}: {_summary(result.model)}")
    rounds = result.model.n_rounds - (start.n_rounds if start else 0)
    for metric, values in result.history.get("validation", {}).items():
        print(f"validation {metric} {values[min(rounds, len(values)) - 1]:.6g}")


def _summary(model: Any) -> str:
    summary = f"{model.objective}, {model.n_rounds:,} rounds"
    if model.classes and model.forest.n_outputs == 1:
        summary += f"; it predicts the probability of {model.classes[-1]!r}"
    return summary


def tune(
    data: Path,
    /,
    *,
    output: Output,
    trials: int | None = None,
    timeout: float | None = None,
    folds: int | None = None,
    study: Path | None = None,
    roles: Roles = Roles(),
    reading: Reading = Reading(),
    flags: Flags = Flags(),
) -> None:
    """Search for the best parameters, print them as TOML, and fit a model with them.

    A parameter that you set is held fixed.

    Parameters
    ----------
    data
        A CSV, Excel, Parquet or LibSVM file.
    output
        The model file to write.
    trials
        How many settings to try, counting those already in the study. By default 50, unless
        there is a timeout.
    timeout
        Seconds to search for.
    folds
        Folds of cross-validation. By default, fewer as the table grows.
    study
        A file that records the trials, so that the same command resumes the search.
    """
    from hornbeam.cli.datasets import training_set
    from hornbeam.cli.outputs import check_output
    from hornbeam.runtime.threads import thread_count
    from hornbeam.tuning import search

    settings, files = read_settings(flags, reading)
    check_output(output, data, *files)
    if study:
        check_output(study, data, *files)
        if study.resolve() == output.resolve():
            raise ParameterError("--study and --output name the same file")
    threads = thread_count(settings.get("n_jobs"))
    dataset, settings, options = training_set(data, roles, reading, settings, threads)
    tuned = search.tune(
        dataset, n_trials=trials, timeout=timeout, folds=folds, storage=study, **settings
    )
    replace(tuned.model, file_options=options.to_json()).save(output)
    note(f"Wrote {output}: {_summary(tuned.model)}")
    print(f"# {tuned.metric} {tuned.score:.6g}, in trial {tuned.study.best_trial.number}")
    print(as_toml(tuned.params), end="")


def warmup() -> None:
    """Compile the common kernels now, so that later commands start at once.

    Run it once after installing, or while building a container image.
    """
    import numpy as np
    from scipy.sparse import csr_array

    from hornbeam.training.dataset import Dataset
    from hornbeam.training.fitting import train as fit

    started, random = time.monotonic(), np.random.default_rng(0)
    # Kernels are compiled as they are needed, so the table has every usual kind of column.
    few_values = random.integers([12, 3, 2], size=(40_000, 3))
    X = np.column_stack([random.normal(size=(len(few_values), 3)), few_values])
    X[::7, 0] = np.nan
    amount = X[:, 1] + X[:, 3] % 3
    targets = {
        "squared_error": amount,
        "logistic": amount > 1,
        "softmax": np.digitize(amount, [0, 2]),
    }
    for objective, y in targets.items():
        note(f"Compiling for {objective}")
        for rounds, n_rows in ((2, len(X)), ("auto", 2_000)):
            dataset = Dataset(X[:n_rows], y[:n_rows])
            model = fit(dataset, objective=objective, n_estimators=rounds, categorical_features=[3])
            model.predict(X)
            model.predict_one(X[0])
        model.explain(X[:2])
        model.explain(X[:2], background=X[:100])
    note("Compiling for sparse rows")
    sparse = csr_array(X[:2_000])
    model = fit(Dataset(sparse, amount[:2_000]), n_estimators=2)
    for rows in (sparse, sparse[:1]):
        model.predict(rows)
    note(f"Ready, after {time.monotonic() - started:.0f} s")
