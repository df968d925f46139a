"""LibSVM files: a label, perhaps ``qid:7``, then ``index:value`` for each entry that is not 0."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.arrow import from_texts, to_numpy
from hornbeam.cli.delimited import open_text
from hornbeam.cli.file_options import FileOptions
from hornbeam.cli.messages import note
from hornbeam.data.ingest import MAX_COLUMNS, Source, open_table
from hornbeam.data.raw import Name
from hornbeam.errors import DataError, ModelFileError
from hornbeam.runtime.arrays import Array

SUFFIXES = (".svm", ".libsvm", ".svmlight")
_BATCH_CHARACTERS = 2**23
# A model may have this many columns, and `_MAX_COLUMNS_PER_ENTRY` more for each stored entry.
_MIN_COLUMN_LIMIT = 2**16
_MAX_COLUMNS_PER_ENTRY = 4
_NUMBER = r"[-+]?(\d+\.?\d*([eE][-+]?\d+)?|\.\d+([eE][-+]?\d+)?|(?i:nan|inf))"
_ROW = rf"^{_NUMBER}(\s+qid:\d{{1,18}})?(\s+\d{{1,30}}:{_NUMBER})*$"


@dataclass(frozen=True)
class SparseRows:
    """Column ``i`` of ``matrix`` is index ``i`` of the file."""

    matrix: Any
    labels: Array
    queries: Array | None


def looks_like_libsvm(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as text:
        line = text.readline(_BATCH_CHARACTERS).partition("#")[0].strip()
    return ":" in line and re.match(_ROW, line) is not None


def _parse(rows: pa.Array, path: Path) -> SparseRows:
    import scipy.sparse

    has_query = to_numpy(pc.match_substring(rows, "qid:"))
    if has_query.any() != has_query.all() and len(rows):
        raise DataError(f"some rows of {path} have a qid, and some have none")
    words = pc.ascii_split_whitespace(pc.replace_substring(rows, "qid:", ""))
    before = 1 + int(has_query.any())
    labels = to_numpy(pc.list_slice(words, 0, 1).flatten().cast(pa.float64()))
    queries = pc.list_slice(words, 1, 2).flatten().cast(pa.int64()) if before > 1 else None
    entries = pc.list_slice(words, before)
    pairs = pc.split_pattern(entries.flatten(), ":").flatten().cast(pa.float64())
    indices, values = to_numpy(pairs).reshape(-1, 2).T
    width = int(indices.max(initial=0)) + 1
    if width > MAX_COLUMNS:
        raise DataError(
            f"{path} has the index {width - 1:,}, past the limit of {MAX_COLUMNS - 1:,}"
        )
    parts = values.copy(), indices.astype(np.int32), to_numpy(entries.offsets).copy()
    matrix = scipy.sparse.csr_array(parts, (len(rows), width))
    matrix.sum_duplicates()
    if matrix.nnz < len(values):
        raise DataError(f"a row of {path} has the same index twice")
    return SparseRows(matrix, labels, None if queries is None else to_numpy(queries))


def sparse_batches(path: Path, encoding: str | None) -> Iterator[SparseRows]:
    lines_done = n_rows = 0
    with open_text(path, encoding) as text:
        while lines := text.readlines(_BATCH_CHARACTERS):
            lines = [line.partition("#")[0].strip() for line in lines]
            is_sound = to_numpy(pc.match_substring_regex(from_texts(lines), f"{_ROW}|^$"))
            if not is_sound.all():
                at = int(is_sound.argmin())
                raise DataError(
                    f"line {lines_done + at + 1:,} of {path} is not LibSVM's "
                    f"'label index:value ...': {lines[at][:100]!r}"
                )
            lines_done += len(lines)
            if rows := list(filter(None, lines)):
                n_rows += len(rows)
                yield _parse(from_texts(rows), path)
    if not n_rows:
        raise DataError(f"{path} is empty")


def _select_columns(matrix: Any, indexes: Array) -> Any:
    """Return the columns at the sorted ``indexes``. SciPy's indexing allocates for every column."""
    import scipy.sparse

    entries = matrix.tocoo()
    is_selected = np.isin(entries.col, indexes, kind="sort")
    coordinates = entries.row[is_selected], np.searchsorted(indexes, entries.col[is_selected])
    shape = matrix.shape[0], len(indexes)
    return scipy.sparse.csr_array((entries.data[is_selected], coordinates), shape)


def drop_unused_columns(matrix: Any) -> Source | None:
    """Return the columns with entries, named by index, if the others would dominate the cost."""
    if matrix.shape[1] <= _MIN_COLUMN_LIMIT + _MAX_COLUMNS_PER_ENTRY * matrix.nnz:
        return None
    indexes = np.unique(matrix.indices)
    return replace(open_table(_select_columns(matrix, indexes)), names=indexes.tolist())


def align_columns(matrix: Any, names: Sequence[Name], options: FileOptions) -> Any:
    """Return the model's columns. Other indexes were 0 in training, so they have no effect."""
    entry_count = matrix.nnz
    if options.has_index_names:
        indexes = np.array(names)
        if indexes.dtype.kind != "i" or (np.diff(indexes) <= 0).any():
            raise ModelFileError("the model has has_index_names, but its names are not indexes")
        matrix = _select_columns(matrix, indexes)
    else:
        matrix.resize(matrix.shape[0], len(names))
    if ignored_count := entry_count - matrix.nnz:
        note(f"{ignored_count:,} entries have an index that the model has no column for")
    return matrix


def read_sparse(path: Path, encoding: str | None) -> SparseRows:
    import scipy.sparse

    batches = list(sparse_batches(path, encoding))
    width = max(batch.matrix.shape[1] for batch in batches)
    for batch in batches:
        batch.matrix.resize(len(batch.labels), width)
    queries = [batch.queries for batch in batches if batch.queries is not None]
    if len(queries) not in (0, len(batches)):
        raise DataError(f"some rows of {path} have a qid, and some have none")
    return SparseRows(
        scipy.sparse.vstack([batch.matrix for batch in batches], "csr"),
        np.concatenate([batch.labels for batch in batches]),
        np.concatenate(queries) if queries else None,
    )
