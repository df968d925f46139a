"""Where each feature's bins lie in a histogram.

A cell is one bin's two sums. A panel is eight features side by side, as ``[bin][lane]``, so that
a scan takes one vector step a bin. A group is the unit of work: the panel of up to eight adjacent
codes in a row, plus panels for the members of its bundles; or panels filled from sparse rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from hornbeam.data.bins import BYTE_BINS, Bins
from hornbeam.data.bundles import Bundle, commonest_bin, find_bundles
from hornbeam.data.codes import SPARSE_SHARE, Codes
from hornbeam.engines.board import PLACE, Places
from hornbeam.planner.state import NONE
from hornbeam.runtime.arrays import Array, Indices, Indices2D, Integers, Integers2D, records

LANES = 8
_ROWS_A_BUNDLE_CODE = 32

# How a group is filled: as a tile of adjacent one-byte codes, lane by lane, or from sparse rows.
TILE, BY_LANE, SPARSE = range(3)
# A pass over the rows costs about as much as taking this many tiled lanes one by one.
_LANES_A_PASS = 10

# A lane's code is at `byte` of a row, under `mask`. A bundle's `feature` is NONE.
LANE = records(byte=np.int64, mask=np.int64, start=np.int64, stride=np.int64, feature=np.int64)
GROUP = records(
    start=np.int64,
    stop=np.int64,
    form=np.int64,
    byte=np.int64,
    first_lane=np.int64,
    stop_lane=np.int64,
    sparse=np.int64,
    first_panel=np.int64,
    stop_panel=np.int64,
    first_pair=np.int64,
    stop_pair=np.int64,
)
# In an `implicit` panel each feature's commonest bin is not filled, but derived from the total.
# `outside` says whether any row of a numeric lane is missing or special.
PANEL = records(
    start=np.int64, height=np.int64, ordered_height=np.int64, implicit=np.int64, outside=np.int64
)


class Layout(Places):
    groups: Annotated[Array, GROUP, 1]
    lanes: Annotated[Array, LANE, 1]
    panels: Annotated[Array, PANEL, 1]
    panel_features: Integers2D
    # (from, to): a bundle's cell adds to the cell of each member that it stands for.
    pairs: Indices2D
    row_bytes: int
    sparse_starts: Integers2D
    sparse_cells: Indices


Lane = int | Bundle


@dataclass(frozen=True)
class Arrangement:
    """A layout and what it was made from. ``costs`` estimate each group's time at a small node."""

    layout: Layout
    lanes: list[Lane]
    sparse_groups: list[list[int]]
    costs: Array


class _Builder:
    def __init__(self, bins: Bins, highest: Integers) -> None:
        self.has_outside = ((bins.ordered > 0) & (bins.ordered <= highest)).tolist()
        self.ordered = bins.ordered.tolist()
        self.counts = bins.counts.tolist()
        self.places = np.zeros(len(self.counts), PLACE)
        self.places["bins"], self.places["missing"] = bins.counts, bins.missing
        self.groups: list[tuple[int, ...]] = []
        self.lanes: list[tuple[int, ...]] = []
        self.panels: list[tuple[int, ...]] = []
        self.panel_features: list[list[int]] = []
        self.pairs: list[tuple[int, int]] = []
        self.sparse_groups: list[list[int]] = []
        self.size = self.row_bytes = 0

    def height(self, lane: Lane) -> int:
        return self.counts[lane] if isinstance(lane, int) else len(lane.meanings)

    def add_panel(self, lanes: Sequence[Lane], implicit: bool) -> int:
        """Returns the stride. A lone category is scanned by itself, and needs no empty lanes."""
        features = [lane if isinstance(lane, int) else NONE for lane in lanes]
        ordered = max((self.ordered[each] for each in features if each != NONE), default=0)
        stride = 2 if len(lanes) == 1 and not ordered and not implicit else 2 * LANES
        height = max(map(self.height, lanes), default=1)
        for lane, feature in enumerate(features):
            if feature != NONE:
                self.places["start"][feature] = self.size + 2 * lane
                self.places["stride"][feature] = stride
        outside = any(self.has_outside[each] for each in features if each != NONE)
        self.panels.append((self.size, height, ordered, implicit, outside))
        self.panel_features.append(features + [NONE] * (LANES - len(features)))
        self.size += -(-height * stride // (2 * LANES)) * 2 * LANES
        return stride

    def add_implicit_panels(self, features: list[int]) -> None:
        features = sorted(features, key=self.height)
        for first in range(0, len(features), LANES):
            self.add_panel(features[first : first + LANES], implicit=True)

    def add_tile(self, lanes: Sequence[Lane], width: int) -> None:
        start, first_panel, first_pair = self.size, len(self.panels), len(self.pairs)
        stride = self.add_panel(lanes, implicit=False)
        bundles = [(at, lane) for at, lane in enumerate(lanes) if isinstance(lane, Bundle)]
        self.add_implicit_panels([member for _, bundle in bundles for member in bundle.members])
        for at, bundle in bundles:
            cells = {member: int(self.places["start"][member]) for member in bundle.members}
            self.pairs += [
                (start + code * stride + 2 * at, cells[member] + 2 * LANES * bin_)
                for code, meaning in enumerate(bundle.meanings)
                for member, bin_ in meaning
            ]
        form = TILE if width == 1 else BY_LANE
        described = form, self.row_bytes, len(self.lanes), len(self.lanes) + len(lanes), NONE
        ranges = first_panel, len(self.panels), first_pair, len(self.pairs)
        self.groups.append((start, self.size, *described, *ranges))
        for at, lane in enumerate(lanes):
            feature = lane if isinstance(lane, int) else NONE
            self.lanes.append((self.row_bytes, 256**width - 1, start + 2 * at, stride, feature))
            self.row_bytes += width

    def add_sparse(self, features: list[int]) -> None:
        start, first_panel = self.size, len(self.panels)
        self.add_implicit_panels(features)
        described = SPARSE, 0, 0, 0, len(self.sparse_groups)
        self.groups.append((start, self.size, *described, first_panel, len(self.panels), 0, 0))
        self.sparse_groups.append(features)

    def layout(self) -> Layout:
        groups = np.array(self.groups, GROUP)
        tiles = groups["form"] == TILE
        if (groups["form"] == BY_LANE).any() and groups["stop_lane"][tiles].max(
            initial=0
        ) < _LANES_A_PASS:
            groups["form"][tiles] = BY_LANE
        return Layout(
            size=self.size,
            groups=groups,
            lanes=np.array(self.lanes, LANE),
            panels=np.array(self.panels, PANEL),
            panel_features=np.array(self.panel_features, np.int64),
            places=self.places,
            pairs=np.array(self.pairs, np.uint32).reshape(-1, 2),
            row_bytes=self.row_bytes,
        )


def _compress(
    builder: _Builder, codes: Codes, features: Integers, fixed: Array, bundle: bool, threads: int
) -> tuple[list[Lane], list[int], Array]:
    """The lanes, the features to store sparse, and each one's share outside its commonest bin."""
    counts, shares = builder.counts, np.ones(len(fixed))
    for feature in features.tolist():
        builder.places["common"][feature], shares[feature] = commonest_bin(codes, feature)

    lanes: list[Lane] = []
    loose = set(features.tolist())
    # Unpacking a bundle costs about a row's work for each code, at every node.
    limit = min(BYTE_BINS, codes.n_rows // _ROWS_A_BUNDLE_CODE) * bundle
    small = sorted(
        (each for each in loose if fixed[each] and 2 * counts[each] <= limit),
        key=lambda each: (counts[each], each),
    )
    candidates = ((each, builder.places["common"][each]) for each in small)
    for found in find_bundles(codes, candidates, limit, threads) if len(small) > 1 else ():
        if len(found.members) > 1 and shares[found.members].sum() >= SPARSE_SHARE:
            lanes.append(found)
            loose -= set(found.members)

    sparse = [each for each in sorted(loose) if shares[each] < SPARSE_SHARE]
    if len(sparse) < 2 * LANES:  # too few to repay a second pass over the rows
        sparse = [each for each in sparse if codes.absent[each] >= 0]
    return lanes + sorted(loose - set(sparse)), sparse, shares


def arrange(
    bins: Bins,
    codes: Codes,
    highest: Integers,
    features: Integers,
    fixed: Array,
    bundle: bool,
    plainly: bool,
    threads: int,
) -> Arrangement:
    """Lay out ``features``, whose codes reach ``highest``. Only ``fixed`` ones can be bundled.

    ``plainly`` gives each a lane of its own, so that the layout does not depend on the rows.
    """
    builder = _Builder(bins, highest)
    lanes, sparse, shares = (
        (features.tolist(), [], np.empty(0))
        if plainly
        else _compress(builder, codes, features, fixed, bundle, threads)
    )

    def kind(lane: Lane) -> tuple[int, bool]:
        """Bytes a code, and whether the lane needs a tile to itself."""
        width = int(codes.width[lane]) if isinstance(lane, int) else 1
        return width, width > 1 and not builder.ordered[lane]

    # A scan takes as long as its panel's tallest numeric lane, so like goes with like.
    lanes.sort(
        key=lambda lane: (kind(lane), -builder.ordered[lane] if isinstance(lane, int) else 0)
    )
    for width, alone in sorted(set(map(kind, lanes))):
        alike = [lane for lane in lanes if kind(lane) == (width, alone)]
        for first in range(0, len(alike), 1 if alone else LANES):
            builder.add_tile(alike[first : first + (1 if alone else LANES)], width)
    if sparse:
        parts = min(16, max(2, int(shares[sparse].sum() / 16)), -(-len(sparse) // LANES))
        for index in range(parts):
            builder.add_sparse(sparse[index::parts])
    if not builder.groups:
        builder.add_tile([], 1)
    layout = builder.layout()
    groups = layout.groups
    costs = groups["stop"] - groups["start"] + 512 * (groups["stop_lane"] - groups["first_lane"])
    return Arrangement(layout, lanes, builder.sparse_groups, costs)
