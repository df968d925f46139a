"""Runs each file of tests/device in a process of its own: on a GPU, or else on the simulator.

The simulator has to be chosen before Numba is imported.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = sorted((Path(__file__).parent / "device").glob("test_*.py"))


@functools.cache
def _has_card():
    probe = "from hornbeam.runtime.cuda import count_cards; count_cards()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_on_a_card_or_the_simulator(path):
    pytest.importorskip("numba_cuda")
    # A real GPU skips the simulator-only tests, so it must not inherit --forbid-skips.
    overrides = {"PYTEST_ADDOPTS": ""} if _has_card() else {"NUMBA_ENABLE_CUDASIM": "1"}
    environment = os.environ | overrides
    command = [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", str(path)]
    outcome = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
