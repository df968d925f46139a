"""A worker's part in a fit: the task that fits, and what it needs on the worker's event loop."""

import asyncio
import contextlib
import math
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from distributed import Worker, get_worker, secede

from hornbeam.dask.internals import get_thread_count, is_task_active
from hornbeam.dask.links import Links, lost
from hornbeam.dask.partitions import Piece, read_piece
from hornbeam.dask.peers import DaskPeers
from hornbeam.dask.registry import get_registry
from hornbeam.dask.reports import End, Order, Report, Round
from hornbeam.errors import blaming
from hornbeam.model.scoring import Scorer
from hornbeam.params import Params
from hornbeam.training import fitting
from hornbeam.training.batched import BatchedDataset
from hornbeam.training.checkpoint_file import Checkpoint
from hornbeam.training.problem import Purpose
from hornbeam.training.progress import Fit, History, Interrupted, Progress

_WATCH_SECONDS = 0.1
_WATCHES_FOR_A_START = 3_000
_REPORT_SECONDS = 0.1

Share = Mapping[int, Piece]


@dataclass(frozen=True)
class Job:
    """What every worker is told. ``has_callbacks`` makes them wait for the client each round.

    ``checkpoint`` is a `Checkpoint` without its means of writing, since the file is the client's.
    """

    params: Params
    purpose: Purpose | None
    set_names: tuple[str, ...]
    has_callbacks: bool
    start: Scorer | None
    checkpoint: tuple[str, float, bytes | None] | None


def task_key(name: str, rank: int) -> tuple[str, int]:
    return name, rank


class Member:
    """It is enrolled before its task is submitted, and leaves once Dask has dropped that task.

    So a task that Dask runs again on a restarted worker finds no member, and the fit of a client
    that has gone ends by itself.
    """

    def __init__(self, worker: Worker, name: str, ranks: Mapping[str, int], job: Job) -> None:
        self._worker, self._name, self._job = worker, name, job
        rank = ranks[worker.address]
        self.peers = DaskPeers(Links(worker, name, list(ranks), rank), rank, len(ranks))
        self.has_started = self.is_closed = False
        self._loop = asyncio.get_running_loop()
        self._reports: asyncio.Queue[Report] = asyncio.Queue()
        self._orders: asyncio.Queue[Order] = asyncio.Queue()
        self._reported: dict[tuple[str, str], int] = {}
        self._reported_at = -math.inf
        self._unreported: Progress | None = None
        get_registry(worker).sessions[name] = self
        self._watching = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        key, is_known = task_key(self._name, self.peers.rank), False
        watches = 0
        while is_known or watches < _WATCHES_FOR_A_START:
            is_active = is_task_active(self._worker, key)
            if (is_known or self.has_started) and not is_active:
                break
            is_known, watches = is_active, watches + 1
            await asyncio.sleep(_WATCH_SECONDS)
        self.close()

    def close(self) -> None:
        """Interrupt the fit and drop every reference to it from the worker."""
        self.is_closed = True
        self._watching.cancel()
        del get_registry(self._worker).sessions[self._name]
        self.peers.interrupt()
        self.peers.links.close()
        self._reports.put_nowait(End(None, False, {}))

    async def handle_order(self, order: Order | None) -> bytes | None:
        """Apply ``order``. If it is None, wait for reports and return them as a pickled list."""
        if order == "interrupt":
            self.peers.interrupt()
        elif order == "discard":
            if not self.has_started:
                self.close()
        elif order is not None:
            self._orders.put_nowait(order)
        else:
            reports = [await self._reports.get()]
            reports += [self._reports.get_nowait() for _ in range(self._reports.qsize())]
            return pickle.dumps(reports)
        return None

    def _report(self, report: Report) -> None:
        if self.peers.rank == 0:
            self._loop.call_soon_threadsafe(self._reports.put_nowait, report)

    def _report_round(self, progress: Progress) -> None:
        news: History = {name: {} for name in progress.history}
        for name, metrics in progress.history.items():
            for metric, values in metrics.items():
                news[name][metric] = values[self._reported.get((name, metric), 0) :]
                self._reported[name, metric] = len(values)
        self._report(Round(progress.rounds, news))
        self._reported_at, self._unreported = time.monotonic(), None

    def _tell_client(self, progress: Progress) -> None:
        self.peers.check()
        self._unreported = progress
        if time.monotonic() > self._reported_at + _REPORT_SECONDS:
            self._report_round(progress)

    def _ask_client(self, progress: Progress) -> bool:
        order = None
        if self.peers.rank == 0:
            self._report_round(progress)
            while (order := self.peers.wait_for(self._orders.get)) == "model":
                self._report(progress.model())
        return self.peers.gather(order)[0] == "stop"

    def _dataset(self, share: Share) -> BatchedDataset:
        return BatchedDataset.shared(
            {first: read_piece(piece) for first, piece in share.items()}, self.peers
        )

    def _fit(self, shares: Sequence[Share]) -> Fit:
        job, dataset = self._job, self._dataset(shares[0])
        with blaming("eval_set"):
            sets = dict(zip(job.set_names, map(self._dataset, shares[1:]), strict=True))
        thread_count = get_thread_count(self._worker)
        params = replace(job.params.defaulting(n_jobs=thread_count), verbose=False)
        callback = self._ask_client if job.has_callbacks else self._tell_client
        checkpoint = Checkpoint(*job.checkpoint, self._report) if job.checkpoint else None
        return fitting.fit(dataset, params, job.purpose, sets, [callback], job.start, checkpoint)

    def work(self, shares: Sequence[Share]) -> None:
        fit, is_complete = None, False
        try:
            fit, is_complete = self._fit(shares), True
        except Interrupted as interruption:
            fit = interruption.fit
        finally:
            if self._unreported:
                self._report_round(self._unreported)
            links = self.peers.links
            traffic = {
                "calls": self.peers.calls,
                "messages": links.messages_sent,
                "bytes": links.bytes_sent,
            }
            self._report(End(fit, is_complete, traffic))


def enrol(name: str, ranks: Mapping[str, int], job: Job, dask_worker: Worker) -> None:
    Member(dask_worker, name, ranks, job)


def take_part(name: str, shares: Sequence[Share]) -> None:
    """The task. ``shares`` are this worker's pieces of each set, the training rows first."""
    worker = get_worker()
    member = get_registry(worker).sessions.get(name)
    if not isinstance(member, Member) or member.has_started:
        raise lost(worker.address)
    member.has_started = True
    # Two fits that each held some workers' only thread would wait for each other for ever.
    secede()
    with contextlib.suppress(KeyboardInterrupt):  # the client asked for it, or has gone
        member.work(shares)
    # Dask can resume a cancelled task. If it then succeeded, its peers would block indefinitely.
    if member.is_closed:
        raise lost(worker.address)
