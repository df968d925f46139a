"""Sketches the features of a table that comes in batches, or that several workers share."""

import functools

import numpy as np

from hornbeam.data.batches.table import AnyTable, batches_of, rows_within
from hornbeam.data.columns import Column
from hornbeam.data.joining import Pile
from hornbeam.data.sketch import Sketch
from hornbeam.data.table import Table
from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.runtime.peers import Peers
from hornbeam.runtime.threads import parallel_for

# A sketch of all of a numeric feature's rows is exact up to this many values.
_MOST_VALUES = 1 << 18


class Tally:
    """One feature's values in a sample and, while that has at most ``budget``, in all the rows.

    A category needs no sample, and a table that is its own sample needs nothing else.
    """

    def __init__(self, column: Column, budget: int, is_sampled: bool) -> None:
        self._special, self._budget = column.encoded_special_values, budget
        self._is_category = column.kind == "category"
        self._sample: list[Array] = [np.empty(0, np.float32)]
        self._seen: Array = np.empty(0)
        self._whole: Pile[Sketch] | None = None
        if is_sampled or self._is_category:
            self._whole = Pile(self._merge, lambda sketch: len(sketch.values))
            self._whole.add(Sketch.exact(np.empty(0), None))

    def _merge(self, sketches: list[Sketch]) -> Sketch:
        merged = Sketch.merge(sketches).without_repeats()
        is_short = self._is_category or len(merged.values) <= _MOST_VALUES
        return merged if is_short else merged.pruned(_MOST_VALUES // 2)

    def observe(self, sampled: list[Array]) -> None:
        """Gives up on all the rows once these and earlier samples show too many values."""
        if self._whole is not None and not self._is_category:
            self._seen = np.unique(np.concatenate([self._seen, *sampled]))
            if len(self._seen) > self._budget + len(self._special) + 1:
                self._whole = None

    def add(self, values: Array, weights: Floats | None, sampled: Integers) -> None:
        if len(sampled) and not self._is_category:
            self._sample.append(values[sampled])
            self.observe(self._sample[-1:])
        if self._whole is not None:
            self._whole.add(Sketch.exact(values, weights).without(self._special))

    def of_sample(self, weights: Floats | None) -> Sketch:
        sample, self._sample = np.concatenate(self._sample), []
        return Sketch.exact(sample, None if self._is_category else weights)

    def of_all_rows(self) -> Sketch | None:
        return None if self._whole is None else self._whole.merged()


class Summaries:
    """One pass over a table, after which every worker holds the same sketches of ``features``.

    The rows in ``sample`` are summarised exactly, so nothing depends on how rows were divided.
    """

    def __init__(
        self,
        table: AnyTable,
        weights: Floats | None,
        sample: Integers,
        tallies: dict[int, Tally],
        peers: Peers,
        threads: int,
    ) -> None:
        features = list(tallies)

        def add(batch: Table, own: Floats | None, sampled: Integers, index: int) -> None:
            tallies[features[index]].add(batch.column(features[index]), own, sampled)

        for span, batch in batches_of(table):
            own = None if weights is None else weights[span]
            add_one = functools.partial(add, batch, own, rows_within(sample, span))
            parallel_for(add_one, len(features), threads if batch.n_rows > 10_000 else 1)

        sample_weights = None if weights is None else weights[sample]
        samples: dict[int, Sketch] = {}

        def finish(index: int) -> None:
            samples[features[index]] = tallies[features[index]].of_sample(sample_weights)

        parallel_for(finish, len(features), threads)
        self._samples = peers.gather(samples)
        # A worker's share of the sample may be too small to show that its tally need not travel.
        for feature, tally in tallies.items():
            tally.observe([each[feature].values for each in self._samples])
        self._wholes = peers.gather({at: tally.of_all_rows() for at, tally in tallies.items()})

    def sampled(self, feature: int) -> tuple[Array, Floats]:
        merged = Sketch.merge(each[feature] for each in self._samples)
        return merged.values, merged.weights

    def whole(self, feature: int) -> tuple[Array, Floats]:
        """Only for a category, or a feature whose sample has no more values than its budget."""
        merged = Sketch.merge(filter(None, (each[feature] for each in self._wholes)))
        return merged.values, merged.weights
