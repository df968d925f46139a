"""A scorecard's file: an uncompressed ZIP of its settings, its model file and its population."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from hornbeam.credit.card import Card, Population
from hornbeam.data.table import DenseTable
from hornbeam.errors import ModelFileError
from hornbeam.formats import native
from hornbeam.formats.checks import MAX_FILE_BYTES, counted, one, parsing
from hornbeam.public_model import Model

VERSION = 1
_HEADER, _MODEL, _POPULATION = "scorecard.json", "model.hbm", "population.bin"


def to_bytes(card: Card) -> bytes:
    header, members = {"version": VERSION, "settings": card.settings}, {}
    if card.population is not None:
        header["mean_margin"] = card.population.mean_margin
        members[_POPULATION] = np.asarray(card.population.rows.columns, "<f8").tobytes()
    members |= {_HEADER: json.dumps(header).encode(), _MODEL: native.to_bytes(card.model)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so that equal cards have equal files.
            archive.writestr(zipfile.ZipInfo(name), content)
    counted(buffer.tell(), MAX_FILE_BYTES, "bytes")
    return buffer.getvalue()


def from_bytes(content: bytes) -> dict[str, Any]:
    """The arguments of the card."""
    if content.startswith(native.MAGIC):
        raise ModelFileError("it is a model, not a scorecard: use Scorecard(hornbeam.load(path))")
    with parsing("scorecard"):
        members = _members(content)
        header = json.loads(members[_HEADER])
        if one(header["version"], int) > VERSION:
            raise ModelFileError(
                f"it has format version {header['version']}, newer than {VERSION}: upgrade Hornbeam"
            )
        model, population = Model.of(native.from_bytes(members[_MODEL])), None
        if "mean_margin" in header:
            cells = np.frombuffer(members[_POPULATION], "<f8").astype(np.float64)
            features = cells.reshape(model.schema.n_features, -1)
            if not features.size:
                raise ModelFileError("its population has no rows")
            rows = DenseTable(features, features.shape[1])
            population = Population(rows, one(header["mean_margin"], float))
        return {"model": model, "population": population, **header["settings"]}


def _members(content: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            wanted = {_HEADER, _MODEL, _POPULATION}.intersection(archive.namelist())
            if any(archive.getinfo(name).compress_type for name in wanted):
                raise ModelFileError("it has been compressed again since it was saved")
            return {name: archive.read(name) for name in wanted}
    except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
        raise ModelFileError(
            f"it is not a scorecard, or is truncated or altered: {error}"
        ) from None
