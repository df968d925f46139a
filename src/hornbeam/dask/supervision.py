"""The client's part in a fit: it starts the workers, follows the first, and stops them all."""

import contextlib
import functools
import math
import pickle
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, NoReturn

from distributed import Client

from hornbeam.dask.internals import call_workers, submit_coroutine
from hornbeam.dask.links import lost
from hornbeam.dask.member import Job, Share, enrol, take_part, task_key
from hornbeam.dask.registry import ORDER_OPERATION
from hornbeam.dask.reports import End, Order, Report, Round
from hornbeam.errors import ClusterError
from hornbeam.public_model import Model
from hornbeam.training.checkpoint_file import Checkpoint
from hornbeam.training.progress import Callback, Fit, History, Interrupted, Progress, ProgressBar

_ROLL_CALL_SECONDS = 0.5
# How long the first worker has to hand over its rounds and checkpoint, before and after round 1.
_SECONDS_TO_STOP = 1.0, 60.0
# A worker that joins late keeps all the others waiting.
_PRIORITY = 100


def _check_workers(addresses: Collection[str], live_addresses: Collection[str]) -> None:
    for address in addresses:
        if address not in live_addresses:
            raise lost(address)


def _make_connection_error() -> ClusterError:
    return ClusterError(
        "the Dask client was closed or lost its connection to the scheduler, so the fit has "
        "stopped. With checkpoint=, the same call on a new client resumes it"
    )


class Supervisor:
    """``shares`` holds, by address, each worker's pieces of each set.

    Once the tasks are submitted, requests to the cluster are asynchronous, so that an unresponsive
    scheduler or worker cannot block the shutdown past its timeout.
    """

    def __init__(
        self,
        client: Client,
        job: Job,
        shares: Mapping[str, Sequence[Share]],
        callbacks: Sequence[Callback],
        checkpoint: Checkpoint | None,
    ) -> None:
        self._checkpoint = checkpoint
        self._client, self._job, self._shares, self._callbacks = client, job, shares, callbacks
        self._name, self._first = f"hornbeam-fit-{uuid.uuid4().hex}", next(iter(shares))
        self._tasks: list[Any] = []
        self._requests: set[Future[Any]] = set()
        # What other threads leave for this one to do.
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._reports: deque[Report] = deque()
        self._next_liveness_check = time.monotonic() + _ROLL_CALL_SECONDS
        self._history: History = {}
        self._rounds = 0
        self._in_callbacks = self._is_stopping = self._has_ended = False
        rounds = job.params.n_estimators
        is_fixed = isinstance(rounds, int) and not job.params.early_stopping_rounds
        self._bar = ProgressBar(job.params.verbose, int(rounds) if is_fixed else None)

    def run(self) -> Fit:
        result = None
        try:
            self._start()
            result = self._follow()
            return result
        except KeyboardInterrupt:
            if (fit := self._interrupt()) is None:
                raise
            raise Interrupted(fit) from None
        except Exception:
            self._interrupt()
            raise
        finally:
            self._bar.close()
            for request in list(self._requests):
                request.cancel()
            if self._client.status == "running":
                submit_coroutine(self._client, self._release_workers(has_failed=result is None))

    async def _release_workers(self, has_failed: bool) -> None:
        await self._client.cancel(self._tasks, asynchronous=True)
        # A session cannot observe the cancellation of a task that never reached its worker.
        if has_failed:
            await self._send_order("discard", await self._get_live_workers())

    async def _get_live_workers(self) -> set[str]:
        return set(self._shares) & set(await self._client.nthreads(asynchronous=True))

    async def _send_order(self, order: Order | None, addresses: Collection[str]) -> dict[str, Any]:
        return await call_workers(
            self._client, addresses, ORDER_OPERATION, fit_name=self._name, order=order
        )

    def _start(self) -> None:
        ranks = {address: rank for rank, address in enumerate(self._shares)}
        _check_workers(ranks, self._client.nthreads())
        enrolled = self._client.run(
            enrol, self._name, ranks, self._job, workers=list(ranks), on_error="return"
        )
        for address, error in enrolled.items():
            if error is not None:
                raise lost(address) if isinstance(error, OSError) else error
        self._request(None)
        for address, shares in self._shares.items():
            task = self._client.submit(
                take_part,
                self._name,
                shares,
                key=task_key(self._name, ranks[address]),
                workers=[address],
                priority=_PRIORITY,
            )
            self._tasks.append(task)
            task.add_done_callback(lambda done: self._events.put(lambda: self._check(done)))

    def _check(self, task: Any) -> None:
        # Once one error has ended the fit, the others follow from it. Fetching the result of a
        # successful task would block indefinitely if its worker were lost.
        if not self._is_stopping and task.status in ("error", "cancelled"):
            task.result()

    def _submit_request(
        self, coroutine: Coroutine[Any, Any, Any], handle_response: Callable[[Any], None]
    ) -> None:
        """Run ``coroutine`` on the client's event loop. `_wait` calls ``handle_response``."""

        def complete_request() -> None:
            self._requests.remove(request)
            try:
                response = request.result()
            except Exception as error:
                raise _make_connection_error() from error
            handle_response(response)

        request = submit_coroutine(self._client, coroutine)
        self._requests.add(request)
        request.add_done_callback(lambda _: self._events.put(complete_request))

    def _request(self, order: Order | None) -> None:
        """Send the first worker an order, or ask for reports. It goes through the scheduler."""
        self._check_client()
        self._submit_request(self._send_order(order, [self._first]), self._receive)

    def _receive(self, answers: dict[str, bytes | None]) -> None:
        if self._first not in answers:
            raise lost(self._first)
        if (content := answers[self._first]) is not None:
            self._reports += pickle.loads(content)
            if not isinstance(self._reports[-1], End):
                self._request(None)

    def _check_client(self) -> None:
        if self._client.status != "running":
            raise _make_connection_error()

    def _wait(self) -> None:
        """For one event, or a moment. A task's error, or the loss of a worker, is raised."""
        with contextlib.suppress(queue.Empty):
            self._events.get(timeout=_ROLL_CALL_SECONDS)()
        self._check_client()
        # The task of a lost worker does not fail: Dask keeps it for that worker's return.
        if time.monotonic() > self._next_liveness_check:
            self._next_liveness_check = math.inf
            self._submit_request(self._get_live_workers(), self._check_liveness)

    def _check_liveness(self, live_addresses: Collection[str]) -> None:
        self._next_liveness_check = time.monotonic() + _ROLL_CALL_SECONDS
        _check_workers([self._first] if self._is_stopping else self._shares, live_addresses)

    def _take_report(self) -> Report | None:
        """The next that has come. Checkpoints are written on the way."""
        while self._reports:
            if not isinstance(report := self._reports.popleft(), bytes):
                self._has_ended = isinstance(report, End)
                return report
            if self._checkpoint:
                self._checkpoint.write(report)
        return None

    def _next_report(self) -> Report:
        while (report := self._take_report()) is None:
            self._wait()
        return report

    def _follow(self) -> Fit:
        while isinstance(report := self._next_report(), Round):
            self._see_round(report)
        assert isinstance(report, End)
        if report.fit is None or not report.is_complete:
            self._raise_failure()
        self._client.log_event("hornbeam", report.traffic | {"workers": len(self._shares)})
        return report.fit

    def _raise_failure(self) -> NoReturn:
        while self._tasks[0].status == "pending":
            self._wait()
        # A failed worker closes its links, so its peers' ClusterErrors may hide the root cause.
        failed = [task for task in self._tasks if task.status == "error"]
        failed.sort(key=lambda task: isinstance(task.exception(), ClusterError))
        for task in (*failed, self._tasks[0]):
            self._check(task)
        raise lost(self._first)

    def _see_round(self, report: Round) -> None:
        for name, metrics in report.news.items():
            for metric, values in metrics.items():
                self._history.setdefault(name, {}).setdefault(metric, []).extend(values)
        fetch = functools.cache(functools.partial(self._fetch_model, report.rounds))
        progress = Progress(report.rounds, self._history, fetch)
        if self._bar.wanted:
            for rounds in range(self._rounds + 1, report.rounds + 1):
                self._bar(replace(progress, rounds=rounds))
        self._rounds = report.rounds
        if self._callbacks:
            self._in_callbacks = True
            try:
                answers = [each(progress) for each in self._callbacks]
            finally:
                self._in_callbacks = False
            self._request("stop" if True in answers else "go on")

    def _fetch_model(self, rounds: int) -> Model:
        if not (self._in_callbacks and rounds == self._rounds):
            raise ClusterError("on a cluster, call progress.model() before the callback returns")
        self._request("model")
        if not isinstance(model := self._next_report(), Model):
            self._raise_failure()
        return model

    def _interrupt(self) -> Fit | None:
        """Stop the first worker, and take its last checkpoint and its rounds if it has any."""
        if self._has_ended or not self._tasks:
            return None
        deadline = time.monotonic() + _SECONDS_TO_STOP[self._rounds > 0]
        self._is_stopping = True
        with contextlib.suppress(Exception):  # it would hide the reason for stopping
            self._request("interrupt")
            while time.monotonic() < deadline:
                if (report := self._take_report()) is None:
                    self._wait()
                elif isinstance(report, End):
                    return report.fit
        return None
