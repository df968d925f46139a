"""One pool of threads for the process, and a plain parallel loop on it."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_THREADS = 256


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """It adds a thread whenever none has woken yet, so on a busy machine it would keep growing.

    There is room for a team and for a loop inside it. Callers do whatever finds no thread.
    """
    return ThreadPoolExecutor(2 * thread_count(None), thread_name_prefix="hornbeam")


@functools.cache
def usable_cores() -> int:
    return int(joblib.cpu_count())


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=usable_cores.cache_clear)


def thread_count(n_jobs: int | None) -> int:
    """Threads for scikit-learn's ``n_jobs``. More than there are cores would only queue."""
    cores = min(usable_cores(), MAX_THREADS)
    if n_jobs is None:
        return cores
    return max(1, cores + 1 + n_jobs) if n_jobs < 0 else max(1, min(n_jobs, cores))


def start(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    return _pool().submit(function, *arguments)


def parallel_for(body: Callable[[int], object], count: int, threads: int) -> None:
    """Call ``body(0) ... body(count - 1)`` on this thread and up to ``threads - 1`` others."""
    tickets = itertools.count()
    failed = False

    def work() -> None:
        nonlocal failed
        try:
            while not failed and (index := next(tickets)) < count:
                body(index)
        except BaseException:
            failed = True
            raise

    others = [start(work) for _ in range(min(threads, count) - 1)]
    try:
        work()
    finally:
        for other in others:
            if not other.cancel():
                other.result()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    results: list[Any] = [None] * len(items)

    def call(index: int) -> None:
        results[index] = function(items[index])

    parallel_for(call, len(items), threads)
    return results
