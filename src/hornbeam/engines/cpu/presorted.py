"""Column blocks for ``tree_method="exact"``: each feature's rows in the order of their values."""

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.data.codes import Codes
from hornbeam.data.table import SparseTable, Table
from hornbeam.runtime.arrays import Floats, Integers, starts_of
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.threads import parallel_for

ROW_BITS = 32


class Blocks(Struct):
    """An entry is a bin above a row. A sparse feature has none for its absent rows.

    ``features`` are in order of their entries, and ``start`` follows that order. ``values`` is
    indexed like `Bins.values`, and holds the one value in each ordered bin.
    """

    features: Integers
    start: Integers
    entries: Integers
    values: Floats


def presort(bins: Bins, codes: Codes, table: Table, features: Integers, threads: int) -> Blocks:
    features = features[np.argsort(codes.length[features], kind="stable")]
    blocks: list[Integers] = [np.empty(0, np.int64)] * (len(features) + 1)
    values = bins.values.copy()

    def sort(index: int) -> None:
        feature = features[index]
        own, start = codes.of(feature).astype(np.int64), bins.start[feature]
        absent = codes.absent[feature]
        if isinstance(table, SparseTable) and absent >= 0:
            rows, column = table.stored(feature)
            values[start + absent] = table.absent[feature]
        else:
            rows, column = np.arange(codes.n_rows), table.column(feature)
        values[start + own] = column
        blocks[index] = np.sort(((own << ROW_BITS) | rows)[own != absent])

    parallel_for(sort, len(features), threads)
    start = starts_of([len(each) for each in blocks[:-1]])
    return Blocks(features=features, start=start, entries=np.concatenate(blocks), values=values)
