"""Newton leaves for a tree that was grown on other gradients."""

import numpy as np

from hornbeam.planner.refit import newton_values
from hornbeam.planner.state import Plan
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, Indices
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.peers import ALONE, Peers
from hornbeam.runtime.threads import parallel_for

# Fixed, so that the order of adding does not depend on the threads.
_CHUNK = 1 << 16


@kernel
def _add_up(
    leaves: Indices, gradients: Floats3D, start: int, factors: Floats, sums: Floats3D
) -> None:
    for output in range(len(gradients)):
        for row in range(len(leaves)):
            factor = factors[row] if len(factors) else 1.0
            sums[leaves[row], output, 0] += factor * gradients[output, start + row, 0]
            sums[leaves[row], output, 1] += factor * gradients[output, start + row, 1]


def fit_leaves(
    plan: Plan,
    leaves: Indices,
    gradients: Floats3D,
    start: int,
    factors: Floats | None,
    values: Floats2D,
    peers: Peers = ALONE,
) -> None:
    """Set ``values``, not yet shrunk, from the gradients of the rows from ``start`` on."""
    first, width = plan.tree.output, values.shape[1]
    sums = np.zeros((-(-len(leaves) // _CHUNK), plan.tree.size, width, 2))

    def add_up(chunk: int) -> None:
        rows = slice(chunk * _CHUNK, (chunk + 1) * _CHUNK)
        own = np.empty(0) if factors is None else factors[rows]
        _add_up(
            leaves[rows], gradients[first : first + width], start + rows.start, own, sums[chunk]
        )

    parallel_for(add_up, len(sums), plan.n_workers)
    totals = sums.sum(axis=0)
    peers.add(totals)
    newton_values(plan, totals, values)
