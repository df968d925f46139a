"""A GPU in the place of a team of threads, so that any objective or metric can be bound to it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.engines.cuda import query_order, query_pairs, row_sweeps, survival
from hornbeam.engines.cuda.launches import in_turn
from hornbeam.engines.cuda.running_sums import running_sums
from hornbeam.objectives import huber, measures, ranking, ranking_metrics, softmax, sweeps
from hornbeam.objectives import survival as host_survival
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.cuda import DeviceKernel, to_device, to_host
from hornbeam.runtime.jit import Task
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.struct import Struct

# Each task of the CPU has a twin, which fills the same state with the same numbers.
_RULE_TWINS: dict[Any, Callable[[sweeps.Rule], DeviceKernel]] = {
    sweeps.fill_gradients: row_sweeps.gradients_by,
    sweeps.sum_losses: row_sweeps.sum_of,
}
_ROW_TWINS = {
    huber.fill_huber_gradients: row_sweeps.fill_huber_gradients,
    softmax.fill_softmax_gradients: row_sweeps.fill_softmax_gradients,
    softmax.sum_log_loss: row_sweeps.sum_log_loss,
    softmax.sum_errors: row_sweeps.sum_errors,
    host_survival.fill_lifetime_gradients: row_sweeps.fill_lifetime_gradients,
    host_survival.sum_lifetime_losses: row_sweeps.sum_lifetime_losses,
}
_OTHER_TWINS: dict[Task, Callable[[Any], Callable[[], None]]] = {
    ranking.fill_ranking_gradients: query_pairs.bind_ranking_gradients,
    ranking_metrics.score_queries: query_order.bind_query_scores,
    host_survival.fill_risks: survival.bind_risks,
    host_survival.sum_risks: survival.bind_risk_sums,
    host_survival.fill_cox_gradients: survival.bind_cox_gradients,
    measures.sum_concordant_weight: survival.bind_concordant_weight,
}


def row_kernel(task: Task) -> DeviceKernel:
    if isinstance(task, sweeps.RuleTask):
        return _RULE_TWINS[task.sweep](task.rule)
    return _ROW_TWINS[task]


class Card(Processor):
    """The current GPU. Its arrays are CuPy's."""

    size = 0

    def bind(self, task: Task, state: Struct, alone: bool = False) -> Callable[[], None]:
        arrays = vars(state).keys() & state.dtypes.keys()
        state.update(**{name: self.send(getattr(state, name)) for name in arrays})
        if isinstance(state, sweeps.Rows):
            return in_turn([(row_kernel(task), state, state.scores.shape[1])])
        return _OTHER_TWINS[task](state)

    def send(self, array: Array) -> Array:
        return to_device(array) if isinstance(array, np.ndarray) else array

    def fetch(self, array: Array) -> Array:
        return to_host(array)

    def running_sums(self, values: Array) -> Array:
        return running_sums(values)
