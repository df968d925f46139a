"""The commands that use a model. Each imports its machinery late, so that help is quick."""

import functools
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from hornbeam.cli.messages import note
from hornbeam.cli.options import Output, Reading, Scale, Scoring, Truth
from hornbeam.errors import ParameterError


def predict(
    model: Path,
    data: Path,
    /,
    *,
    output: Output,
    raw: bool = False,
    score: bool = False,
    n_jobs: int | None = None,
    scoring: Scoring = Scoring(),
    reading: Reading = Reading(),
    scale: Scale = Scale(),
) -> None:
    """Write a prediction for each row of a file, in the file's order.

    For two classes, the column "prediction" is the probability of the second. For more, it is the
    likeliest class, and each class has a column of probabilities.

    Parameters
    ----------
    model
        A model file of Hornbeam, XGBoost, LightGBM or CatBoost.
    data
        A CSV, Excel, Parquet or LibSVM file, of any length.
    output
        The CSV or Parquet file to write.
    raw
        Write margins, not means or probabilities.
    score
        Add a column of scorecard points. Probabilities and margins are then the scorecard's,
        which undoes class weights and --oversampling.
    n_jobs
        The most threads to use.
    """
    from hornbeam.cli import inputs, outputs, results
    from hornbeam.loading import load
    from hornbeam.runtime.threads import thread_count

    outputs.check_output(output, model, data)
    loaded = load(model)
    reading = reading.with_saved(loaded.file_options)
    compute = functools.partial(results.predictions, loaded, raw, n_jobs)
    if score:
        card = results.scorecard(loaded, scale)
        compute = functools.partial(results.compute_scores, card, raw, n_jobs)
    else:
        results.refuse_unused(scale, "--score")
    batches = inputs.scoring_batches(data, loaded, scoring, reading, thread_count(n_jobs))
    outputs.write_table(output, results.with_ids(batches, compute), scoring.verbatim)


def explain(
    model: Path,
    data: Path,
    /,
    *,
    output: Output,
    background: Path | None = None,
    reasons: int | None = None,
    scoring: Scoring = Scoring(),
    reading: Reading = Reading(),
    scale: Scale = Scale(),
) -> None:
    """Write each row's SHAP values, or its score and adverse reasons.

    In each row, "base_value" and the "shap_" columns add up to the margin.

    Parameters
    ----------
    model
        A model file of Hornbeam, XGBoost, LightGBM or CatBoost.
    data
        A CSV, Excel, Parquet or LibSVM file, of any length.
    output
        The CSV or Parquet file to write.
    background
        A file of rows to compare with. By default, the training data.
    reasons
        Write the score and this many reasons, in points, instead.
    """
    from hornbeam.cli import inputs, outputs, results
    from hornbeam.cli.datasets import population
    from hornbeam.loading import load
    from hornbeam.runtime.threads import usable_cores

    outputs.check_output(output, model, data, background)
    loaded, threads = load(model), usable_cores()
    reading = reading.with_saved(loaded.file_options)
    rows = background and population(background, loaded.schema, scoring, reading, threads)
    if reasons is None:
        results.refuse_unused(scale, "--reasons")
        prepared = None if rows is None else loaded.prepare_background(rows)
        compute = functools.partial(results.contributions, loaded, prepared)
    else:
        compute = functools.partial(
            results.reasons, results.scorecard(loaded, scale, rows), reasons
        )
    batches = inputs.scoring_batches(data, loaded, scoring, reading, threads)
    outputs.write_table(output, results.with_ids(batches, compute), scoring.verbatim)


def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    metric: tuple[str, ...] = (),
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    truth: Truth = Truth(),
    reading: Reading = Reading(),
) -> None:
    """Print how well a model predicts the target of a file.

    Parameters
    ----------
    model
        A model file of Hornbeam, XGBoost, LightGBM or CatBoost.
    data
        A CSV, Excel, Parquet or LibSVM file with the target.
    metric
        Names of metrics, and gini or ks. By default the objective's own, and a few that suit it.
    as_json
        Print one JSON object.
    """
    from hornbeam.cli.datasets import judging_set
    from hornbeam.cli.measures import measure
    from hornbeam.loading import load

    loaded = load(model)
    reading = reading.with_saved(loaded.file_options)
    names = [name.strip() for text in metric for name in text.split(",")]
    values = measure(loaded, judging_set(data, loaded, truth, reading), names)
    width = max(map(len, values))
    lines = (f"{name:{width}}  {value:.6g}" for name, value in values.items())
    print(json.dumps(values) if as_json else "\n".join(lines))


def report(
    model: Path,
    development: Path,
    /,
    *,
    output: Output,
    validation: Path | None = None,
    out_of_time: Path | None = None,
    title: str | None = None,
    grades: int | None = None,
    truth: Truth = Truth(),
    reading: Reading = Reading(),
    scale: Scale = Scale(),
) -> None:
    """Write an HTML page for the validator of a two-class model.

    Parameters
    ----------
    model
        A model file of Hornbeam, XGBoost, LightGBM or CatBoost.
    development
        The file that the model was fitted on.
    output
        The HTML file to write.
    validation
        A file of other rows from the same period.
    out_of_time
        A file of rows from a later period.
    title
        The heading of the page.
    grades
        How many grades of equal weight to cut the scores into. Default: 10.
    """
    from hornbeam.cli.datasets import judging_set
    from hornbeam.cli.outputs import check_output
    from hornbeam.cli.results import scorecard
    from hornbeam.loading import load

    check_output(output, model, development, validation, out_of_time)
    card = scorecard(load(model), scale)
    reading = reading.with_saved(card.model.file_options)
    samples = [
        path and judging_set(path, card.model, truth, reading)
        for path in (development, validation, out_of_time)
    ]
    card.report(output, *samples, **_given(title=title, grades=grades))
    note(f"Wrote {output}")


def export(
    model: Path,
    /,
    *,
    output: Output,
    format: Literal["onnx", "lightgbm", "xgboost", "sql"] | None = None,
    raw: bool = False,
    dialect: Literal["duckdb", "postgresql", "sqlite"] | None = None,
    table: str | None = None,
    id: tuple[str, ...] = (),
    offset: tuple[str, ...] = (),
    score: bool = False,
    missing_text: str | None = None,
    unseen_as_missing: bool = False,
    scale: Scale = Scale(),
) -> None:
    """Write a model in a format that other software runs.

    Parameters
    ----------
    model
        A model file of Hornbeam, XGBoost, LightGBM or CatBoost.
    output
        The file to write: .onnx, .txt for LightGBM, .json for XGBoost, or .sql.
    format
        The format, if the suffix does not show it.
    raw
        For ONNX and SQL: return margins.
    dialect
        For SQL: the database. Default: duckdb.
    table
        For SQL: the table to read, such as risk.applicants. Default: data.
    id
        For SQL: a column to return too. Repeat the flag for several.
    offset
        For SQL: the column that is added to the margin.
    score
        For SQL and ONNX: return scorecard points.
    missing_text
        For ONNX: the text that stands for a missing category.
    unseen_as_missing
        For LightGBM: accept that it treats a new category as a missing one.
    """
    from hornbeam.cli.outputs import check_output
    from hornbeam.cli.results import refuse_unused, scorecard
    from hornbeam.formats.export import FORMATS
    from hornbeam.loading import load

    check_output(output, model)
    implied = FORMATS.get(output.suffix.lower())
    # A .txt file may hold any text.
    if format and implied not in (None, format) and (implied != "lightgbm" or format == "onnx"):
        raise ParameterError(
            f"--format {format} contradicts {output}, whose suffix means {implied}"
        )
    sql = _given(
        dialect=dialect, table=table and table.split("."), id_columns=id, offset_column=offset
    )
    others = _given(raw=raw, missing_text=missing_text, unseen_as_missing=unseen_as_missing)
    if not score:
        refuse_unused(scale, "--score")
        load(model).export(output, format=format, **sql, **others)
    elif raw or unseen_as_missing:
        raise ParameterError("--score cannot be combined with --raw or --unseen-as-missing")
    else:
        scorecard(load(model), scale).export(output, format, **sql, **others)
    note(f"Wrote {output}")


def _given(**options: Any) -> dict[str, Any]:
    """Those that the user set, so that the library's defaults hold for the rest."""
    return {
        name: value
        for name, value in options.items()
        if value is not None and value is not False and value != ()
    }
