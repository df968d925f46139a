"""`load`, which opens a model file."""

import os
from collections.abc import Sequence

from hornbeam.formats.reading import read_file
from hornbeam.public_model import Model


def load(path: str | os.PathLike[str], *, category_columns: Sequence[str] | None = None) -> Model:
    """Open our own model file, or one of XGBoost, LightGBM or CatBoost. Nothing in it is ever run.

    ``category_columns`` names the columns that had pandas' category type when a LightGBM model
    was fitted. It is needed only if the error from loading says so.
    """
    return Model.of(read_file(path, category_columns))
