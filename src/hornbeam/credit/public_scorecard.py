"""`Scorecard`, the face that users see of a model on a scale of points."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hornbeam.credit import storage
from hornbeam.credit.card import Card
from hornbeam.credit.stability import Stability, column_stability
from hornbeam.data.raw import Name
from hornbeam.errors import ModelFileError, ParameterError
from hornbeam.formats.checks import MAX_FILE_BYTES, counted, parsing
from hornbeam.formats.export import choose_format
from hornbeam.formats.files import write_file
from hornbeam.formats.sql_writer import margin_query


class Scorecard(Card):
    """Gives ``points`` at good:bad ``odds``, and ``pdo`` points more each time the odds double.

    ``model`` is a binary `Model` or a fitted classifier. Label 1 or True is the bad outcome; any
    other labels need ``bad_label``. Reasons compare an applicant with the rows of ``population``,
    or else with the training data.

    The model's ``class_weight`` is undone. ``oversampling`` undoes any other tilt towards bads:
    it is 10 if the training rows were all the bads and one good in ten.
    """

    def stability(
        self,
        expected: Any,
        actual: Any,
        *,
        bins: int = 10,
        expected_weight: Any = None,
        actual_weight: Any = None,
    ) -> dict[Name, Stability]:
        """How each of the model's columns moved between two tables, as `psi` measures it."""
        schema = self.model.schema
        old, new = schema.encode(expected), schema.encode(actual)
        return column_stability(schema, old, new, bins, expected_weight, actual_weight)

    def report(
        self,
        path: str | os.PathLike[str],
        development: Any,
        validation: Any = None,
        out_of_time: Any = None,
        *,
        grades: int | Mapping[str, float] = 10,
        title: str = "Scorecard validation report",
    ) -> None:
        """Write one self-contained HTML page for a model validator. It needs Jinja2.

        Each sample is ``(X, y)``, ``(X, y, sample_weight)`` or a `Dataset`. ``grades`` is
        ``{name: least score}``, or a number of grades of equal weight in ``development``.
        """
        from hornbeam.credit.report.page import render_report

        others = {"validation": validation, "out_of_time": out_of_time}
        samples = {name: sample for name, sample in others.items() if sample is not None}
        page = render_report(self, {"development": development} | samples, grades, title)
        write_file(path, page)

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        dialect: str | None = None,
        table: str | Sequence[str] | None = None,
        id_columns: str | Sequence[str] = (),
        offset_column: str | None = None,
        missing_text: str | None = None,
    ) -> None:
        """Write ``sql`` or ``onnx`` that gives each row's ``score``; by default as the suffix says.

        The query also returns the ``id_columns``. ``missing_text`` is as for a model in ONNX.
        """
        chosen, model = choose_format(path, format), self.scoring_model
        if chosen == "sql" and missing_text is None:
            query, (margin,) = margin_query(
                model,
                dialect or "duckdb",
                "data" if table is None else table,
                id_columns,
                offset_column,
            )
            intercept, slope = map(query.dialect.number, (self.intercept, self.slope))
            write_file(path, query.finish({"score": f"{intercept} + {slope} * {margin}"}))
        elif chosen == "onnx" and not (dialect or table or id_columns or offset_column):
            from hornbeam.formats.onnx_writer import write_onnx_score

            write_file(
                path, write_onnx_score(model, self.intercept, self.slope, missing_text or "")
            )
        else:
            raise ParameterError(
                f"a scorecard cannot be exported as {chosen!r} with these options: 'sql' takes "
                "dialect, table, id_columns and offset_column, and 'onnx' takes missing_text"
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, the scale and the rows of any population to one file."""
        write_file(path, storage.to_bytes(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Scorecard":
        """Open a file that `save` wrote. Nothing in it is ever run."""
        try:
            counted(os.stat(path).st_size, MAX_FILE_BYTES, "bytes")
            return _from_bytes(Path(path).read_bytes())
        except ModelFileError as error:
            raise ModelFileError(f"cannot load {os.fspath(path)}: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (storage.to_bytes(self),)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"Scorecard({settings})"


def _from_bytes(content: bytes) -> Scorecard:
    with parsing("scorecard"):
        return Scorecard(**storage.from_bytes(content))
