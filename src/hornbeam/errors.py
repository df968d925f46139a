"""Errors about what the user passed in. Each names the column, parameter or file."""

import contextlib
from collections.abc import Iterator


class DataError(ValueError):
    """A table, target or weight that cannot be used as it is."""


class DataTypeError(DataError, TypeError):
    """Data of a type that cannot be used."""


class ParameterError(ValueError, TypeError):
    """An unknown parameter, a value out of range, or settings that contradict each other."""


class ClusterError(RuntimeError):
    """A Dask cluster that is absent, or that lost a worker during a fit."""


class DeviceError(RuntimeError):
    """A GPU that is absent, lacks its packages, or has too little memory."""


class ModelFileError(ValueError):
    """A model file that is damaged, too new, or describes something we cannot reproduce."""


class ExportError(ValueError):
    """A model that a format cannot hold exactly."""


class UnseenLevelsWarning(UserWarning):
    """A column has far more rows with unseen levels than its training rows predict."""


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Makes a `DataError` say which of several tables it is about."""
    try:
        yield
    except DataError as error:
        raise type(error)(f"in {place}, {error}") from None
