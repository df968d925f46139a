"""Threads that wait inside compiled code, so that handing them a task takes under a microsecond.

A job is one `Task` called once for each index below the team's size. Thread ``i`` takes index
``i``, which keeps its data in its own cache. The caller takes whatever nobody has claimed, so a
thread that the system has put aside delays nothing.
"""

import functools
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

import numpy as np

from hornbeam.runtime import threads
from hornbeam.runtime.arrays import Integers, aligned_zeros
from hornbeam.runtime.jit import Task, helper, kernel
from hornbeam.runtime.memory import (
    atomic_read,
    atomic_replace,
    atomic_write,
    call_task,
    item,
    set_item,
    yield_core,
)
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.struct import Struct

# Each index has a mailbox on cache lines of its own: its status, a task and the task's state.
_MAILBOX = 16
_DONE, _POSTED, _CLAIMED, _DISMISSED = range(4)
_SPINS_BEFORE_YIELDING = 60_000
_SPINS_BEFORE_NAPPING = 70_000
_NAP_SECONDS = 2e-4

# Rows are dealt to the indices in stripes, so sorted data still spreads evenly.
STRIPE = 2048


class Crew(Struct):
    """What compiled code sees of a team."""

    size: int
    mailboxes: Integers


@helper
def _take(mailboxes: Integers, index: int) -> None:
    box = index * _MAILBOX
    if atomic_read(mailboxes, box) == _POSTED and atomic_replace(mailboxes, box, _POSTED, _CLAIMED):
        call_task(item(mailboxes, box + 1), item(mailboxes, box + 2), index)
        atomic_write(mailboxes, box, _DONE)


@helper
def run_job(crew: Crew, task: int, state: int, spacing: int, alone: bool) -> None:
    """Run a task for every index, on the state at ``state + index * spacing``.

    ``alone`` is for work too small to be worth sharing.
    """
    mailboxes = crew.mailboxes
    own = crew.size if alone else 1
    for index in range(own, crew.size):
        set_item(mailboxes, index * _MAILBOX + 1, task)
        set_item(mailboxes, index * _MAILBOX + 2, state + index * spacing)
        atomic_write(mailboxes, index * _MAILBOX, _POSTED)
    for index in range(own):
        call_task(task, state + index * spacing, index)
    for index in range(own, crew.size):
        _take(mailboxes, index)
    for index in range(own, crew.size):
        spins = 0
        while atomic_read(mailboxes, index * _MAILBOX) != _DONE:
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                yield_core()


@kernel
def _run(crew: Crew, task: int, state: int, alone: bool) -> None:
    run_job(crew, task, state, 0, alone)


@kernel
def _lead(task: int, state: int) -> None:
    call_task(task, state, 0)


@kernel
def _serve(crew: Crew, index: int) -> bool:
    """Take jobs until dismissed (False) or until none has come for a while (True)."""
    spins = 0
    while spins < _SPINS_BEFORE_NAPPING:
        status = atomic_read(crew.mailboxes, index * _MAILBOX)
        if status == _DISMISSED:
            return False
        spins += 1
        if status == _POSTED:
            _take(crew.mailboxes, index)
            spins = 0
        elif spins > _SPINS_BEFORE_YIELDING:
            yield_core()
    return True


class Team(Processor):
    """Outside a ``with`` block the calling thread does all the work."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.crew = Crew(size=size, mailboxes=aligned_zeros((size * _MAILBOX,), np.int64))
        self._members: list[Future[Any]] = []

    def run(self, task: Task, state: Struct, alone: bool = False) -> None:
        _run(self.crew, task.address, state.address, alone)

    def bind(self, task: Task, state: Struct, alone: bool = False) -> Callable[[], None]:
        return functools.partial(self.run, task, state, alone)

    def lead(self, task: Task, state: Struct) -> None:
        """Call a task once, on this thread. It may run jobs of its own."""
        _lead(task.address, state.address)

    def _work(self, index: int) -> None:
        while _serve(self.crew, index):
            time.sleep(_NAP_SECONDS)

    def __enter__(self) -> Self:
        self.crew.mailboxes[:] = _DONE
        self._members = [threads.start(self._work, index) for index in range(1, self.size)]
        return self

    def __exit__(self, *exception: object) -> None:
        self.crew.mailboxes[::_MAILBOX] = _DISMISSED
        for member in self._members:
            if not member.cancel():
                member.result()
