"""These tests run on a GPU, or with NUMBA_ENABLE_CUDASIM=1 on the simulator."""

import pytest

from hornbeam.runtime.cuda import on_card, xp


def pytest_addoption(parser):
    parser.addoption("--no-memory-pool", action="store_true", help="for compute-sanitizer")


def pytest_configure(config):
    if config.getoption("--no-memory-pool"):
        xp.cuda.set_allocator(None)


@pytest.fixture(autouse=True)
def _first_card():
    with on_card("cuda:0"):
        yield
