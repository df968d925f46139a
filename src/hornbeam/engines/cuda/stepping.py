"""One step of growth on the device: the planner's orders go up, and the best splits come back."""

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.engines.board import PLACE, Places, split_kinds
from hornbeam.engines.cuda import histograms, partition, search
from hornbeam.engines.cuda.codes import code_columns
from hornbeam.engines.cuda.mirror import Mirror
from hornbeam.engines.cuda.state import Growth, Scratch
from hornbeam.engines.cuda.store import Store
from hornbeam.params import Params
from hornbeam.planner.setup import Means
from hornbeam.planner.state import NODE, Findings, Plan, Tree
from hornbeam.runtime.arrays import Integers3D
from hornbeam.runtime.cuda import blocks_for, to_device, xp

_MOST_LEAVES_A_STEP = 32
_STEP_BUDGET = 256 << 20
_MOST_WORKERS = 128
_SCRATCH_BUDGET = 64 << 20
_SCRATCH_BYTES_A_BIN = 36


def means_for(bins: Bins, width: int) -> Means:
    """The planner sees one worker, since the device picks the best of its own."""
    size = 16 * len(bins.values)
    return Means(size, 1, int(np.clip(_STEP_BUDGET // (2 * size * width), 1, _MOST_LEAVES_A_STEP)))


def _places(bins: Bins) -> Places:
    places = np.zeros(len(bins.missing), PLACE)
    places["start"], places["stride"] = 2 * bins.start[:-1], 2
    places["bins"], places["missing"] = bins.counts, bins.missing
    return Places(size=2 * len(bins.values), places=to_device(places))


def _scratch(bins: Bins, width: int, n_blocks: int) -> Scratch:
    height, outside = int(bins.counts.max()), int((bins.counts - bins.missing).max())
    return Scratch(
        outside=xp.empty((n_blocks, outside + 1), np.uint32),
        order=xp.empty((n_blocks, height + 1), np.uint32),
        keys=xp.empty((n_blocks, height)),
        pooled=xp.empty((n_blocks, 2 * height)),
        running=xp.empty((n_blocks, 2 * width), np.int64),
        gains=xp.empty((n_blocks, height + 1)),
    )


class Stepper:
    def __init__(self, params: Params, plan: Plan, store: Store, integers: Integers3D) -> None:
        self._plan, bins, n_rows = plan, store.page.bins, integers.shape[1]
        searches, width = len(plan.searched), plan.units.width
        splits = 1 if plan.symmetric else searches
        affordable = _SCRATCH_BUDGET // (splits * _SCRATCH_BYTES_A_BIN * int(bins.counts.max()))
        self._n_workers = max(1, min(len(store.features), _MOST_WORKERS, affordable))
        names = "sums", "bounds", "partitions", "builds", "searched", "allowed"
        self._orders = Mirror(
            {name: getattr(plan, name) for name in names}
            | {"nodes": plan.tree.nodes, "listed": plan.tree.listed}
        )
        self._splits = Mirror(
            {name: getattr(plan.findings, name) for name in ("splits", "listed", "left_sums")}
        )
        columns, layout = code_columns(bins), _places(bins)
        narrow, wide = np.flatnonzero(columns >= 0), store.features[columns[store.features] < 0]
        self.state = Growth(
            plan=self._twin_plan(),
            layout=layout,
            histograms=xp.empty((plan.n_slots, width * layout.size), np.int64),
            slot_step=width * layout.size,
            bin_start=to_device(bins.start),
            bin_values=to_device(bins.values),
            kinds=to_device(split_kinds(params, bins.levels)),
            codes=store.page.codes,
            features=to_device(store.features),
            narrow_features=to_device(narrow),
            wide_features=to_device(wide),
            integers=integers,
            rows=xp.empty((3, n_rows), np.uint32),
            ranges=to_device(np.tile(np.array([0, n_rows], np.int32), (len(plan.tree.nodes), 1))),
            running=xp.empty((searches, width * layout.size), np.int64),
            scratch=_scratch(bins, width, splits * self._n_workers),
            chosen=Findings(**self._splits.twins),
        )
        self.state.rows[0] = xp.arange(n_rows, dtype=np.uint32)

    def _twin_plan(self) -> Plan:
        plan, twins = self._plan, dict(self._orders.twins)
        places = self._n_workers * len(plan.searched)
        return Plan(
            tree=Tree(nodes=twins.pop("nodes"), listed=twins.pop("listed")),
            scaled=plan.scaled,
            symmetric=plan.symmetric,
            max_thresholds=plan.max_thresholds,
            directions=to_device(plan.directions),
            ordered_bins=to_device(plan.ordered_bins),
            n_workers=self._n_workers,
            findings=Findings(
                splits=to_device(np.zeros(places, NODE)),
                listed=xp.zeros((places, plan.tree.listed.shape[1]), np.uint32),
                left_sums=xp.zeros((places, plan.units.width, 2), np.int64),
            ),
            **twins,
        )

    def sweep(self) -> None:
        """Partition, and fill the histograms that the planner ordered."""
        plan, state = self._plan, self.state
        self._orders.send()
        state.plan.tree.output = plan.tree.output
        for name in ("key", "level", "n_partitions", "n_builds", "n_searched"):
            setattr(state.plan, name, getattr(plan, name))
        partition.prepare_step.launch(state, blocks_for(state.slot_step))
        if plan.n_partitions:
            partition.partition.launch(state, blocks_for(state.rows.shape[1]))
        histograms.fill(state)

    def search(self) -> None:
        """Subtract, scan, and hand the planner its findings."""
        plan, state = self._plan, self.state
        splits = 1 if plan.symmetric else plan.n_searched
        if plan.n_partitions:
            histograms.subtract.launch(state, blocks_for(state.slot_step))
        search.scan.launch(state, (splits, self._n_workers))
        search.choose.launch(state, splits, 1)
        self._splits.fetch()
