"""Peers that are threads of this process, so that shared fits can be tested without a cluster."""

import functools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hornbeam.runtime.peers import Peers


class ThreadPeers(Peers):
    def __init__(self, rank, board, barrier):
        self.rank, self.size, self._board, self._barrier = rank, len(board), board, barrier

    def gather(self, value):
        self._board[self.rank] = pickle.dumps(value)
        self._barrier.wait()
        values = [pickle.loads(each) for each in self._board]
        self._barrier.wait()
        return values

    def add(self, array):
        array[...] = functools.reduce(np.add, self.gather(array))


def on_workers(count, function):
    """The result of ``function(peers)`` on each of ``count`` workers. One error ends them all."""
    board, barrier = [None] * count, threading.Barrier(count)

    def work(rank):
        try:
            return function(ThreadPeers(rank, board, barrier))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(work, rank) for rank in range(count)]
    futures.sort(key=lambda each: isinstance(each.exception(), threading.BrokenBarrierError))
    return [each.result() for each in futures]
