import os
import signal

import pytest
from hypothesis import HealthCheck, settings

# Test processes already fill the cores, and the other libraries' threads would spin against them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one of its checks
os.environ.setdefault("MPLBACKEND", "agg")

# The same examples on every run, and no time limit, since a first call may compile.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# test_device_suite.py runs these, in processes of their own.
collect_ignore = ["device"]


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--forbid-skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("")
        for report in reporter.stats["skipped"]:
            reporter.write_line(f"--forbid-skips: {report.nodeid}: {report.longrepr}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def ctrl_c():
    """Presses it. A shell's background job starts with the signal ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda *_: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a file's tests in one worker, except those that start their own process anyway."""
    for item in items:
        alone = item.path.name == "test_device_suite.py"
        item.add_marker(pytest.mark.xdist_group(item.name if alone else item.path.stem))
