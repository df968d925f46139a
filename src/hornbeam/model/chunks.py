"""Encodes and scores a table in chunks, which bounds memory and the wait after Ctrl-C."""

from collections.abc import Callable

from hornbeam.data.ingest import Source, is_sparse
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.model.filling import BLOCK
from hornbeam.model.predictor import Predictor, row_ranges
from hornbeam.runtime.threads import parallel_for

_MAX_ROWS = 1 << 15
_MAX_CELLS = 1 << 22
_MAX_NANOSECONDS = 10**8
# An entry of a sparse matrix is copied several times, with its index.
_CELLS_PER_ENTRY = 8


def _chunk_rows(source: Source, schema: Schema, predictor: Predictor, width: int) -> int:
    cells = schema.n_features + width
    if is_sparse(source.matrix):
        cells += _CELLS_PER_ENTRY * source.matrix.nnz // source.n_rows - len(schema.columns)
    rows = min(_MAX_ROWS, _MAX_CELLS // cells, _MAX_NANOSECONDS // predictor.nanoseconds_per_row)
    return rows * predictor.chunk_scale


def for_each_chunk(
    source: Source,
    schema: Schema,
    predictor: Predictor,
    width: int,
    threads: int,
    score: Callable[[slice, Table, int], None],
) -> None:
    """Call ``score`` with each range of rows, its encoding, and the threads that it may use.

    ``width`` is the number of results for each row.
    """
    n_rows = source.n_rows
    if n_rows <= BLOCK or n_rows <= (size := _chunk_rows(source, schema, predictor, width)):
        score(slice(None), schema.encode(source), threads)
        return
    count = -(-n_rows // max(size, BLOCK))
    # Equal shares: each thread gets as many chunks, or each chunk as many threads.
    chunks = row_ranges(n_rows, count + (count > threads) * (-count % threads))

    def encode_and_score(index: int) -> None:
        rows = chunks[index]
        score(rows, schema.encode(source.take(rows)), max(1, threads // len(chunks)))

    parallel_for(encode_and_score, len(chunks), threads)
