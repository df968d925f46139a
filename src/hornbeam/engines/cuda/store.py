"""A training table's codes on the device."""

from dataclasses import dataclass

import numpy as np

from hornbeam.data.batches.table import AnyTable
from hornbeam.data.bins import Bins
from hornbeam.engines.board import varying_features
from hornbeam.engines.cuda.codes import DeviceCodes, code_columns, upload_codes
from hornbeam.params import Params
from hornbeam.runtime.arrays import Array, Integers
from hornbeam.runtime.peers import Peers


@dataclass(frozen=True, eq=False)
class Page:
    bins: Bins
    codes: DeviceCodes


@dataclass(frozen=True, eq=False)
class Store:
    """``features`` are those that trees may split on."""

    page: Page
    features: Integers

    def page_for(self, bins: Bins, table: AnyTable, threads: int) -> Page:
        return Page(bins, upload_codes(bins, table))


def make_store(
    bins: Bins,
    table: AnyTable,
    offered: Array,
    fixed: Array,
    params: Params,
    peers: Peers,
    threads: int,
) -> Store:
    codes = upload_codes(bins, table)
    columns, ranges = code_columns(bins), np.zeros((2, len(offered)), np.int64)
    # A feature with several ordinary bins is known to vary.
    for feature in np.flatnonzero(offered & (bins.missing <= 1)):
        column = int(columns[feature])
        own = codes.narrow[:, column] if column >= 0 else codes.wide[:, ~column]
        ranges[:, feature] = int(own.min()), int(own.max())
    return Store(Page(bins, codes), varying_features(bins, offered, ranges, peers)[0])
