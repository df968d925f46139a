"""The compile cache across processes, on a package with a tiny kernel and task."""

import os
import shutil
from pathlib import Path

import pytest
from kernel_packages import run_script, start_script, wait_for_result, write_files

import hornbeam

FILES = {
    "sample/__init__.py": "",
    "sample/constants.py": "STEP = 1",
    "sample/kernels.py": """
        import ctypes
        from hornbeam.runtime.jit import Task, helper, kernel
        from hornbeam.runtime.struct import Struct
        from .constants import STEP

        class State(Struct):
            total: int

        @helper
        def add_step(value):
            return value + STEP

        @kernel
        def increment(value):
            return add_step(value)

        @Task
        def store_increment(state: State, index: int):
            state.total = add_step(index)

        def print_results():
            state, prototype = State(), ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
            prototype(store_increment.address)(state.address, 20)
            print(increment(10), state.total)
    """,
}
SCRIPT = "import sample.kernels; sample.kernels.print_results()"
COMPILED, LOADED = ("11 21", True), ("11 21", False)


@pytest.fixture(scope="module")
def warm_template(tmp_path_factory):
    """The package, and a cache that two concurrent processes have filled."""
    directory = tmp_path_factory.mktemp("template")
    write_files(directory, FILES)
    processes = [start_script(directory, SCRIPT) for _ in range(2)]
    results = [wait_for_result(process) for process in processes]
    assert COMPILED in results
    assert set(results) <= {COMPILED, LOADED}
    return directory


@pytest.fixture
def directory(warm_template, tmp_path):
    return shutil.copytree(warm_template, tmp_path / "copy")


def list_entries(directory):
    return sorted((directory / "cache").glob("*/*"))


def test_relocated_read_only_cache_is_used(directory):
    shutil.copytree(Path(hornbeam.__file__).parent, directory / "hornbeam")
    modification_times = {path: path.stat().st_mtime_ns for path in list_entries(directory)}
    # Permissions do not restrict root, so the test also checks that nothing was written.
    entry_directory = list_entries(directory)[0].parent
    entry_directory.chmod(0o555)
    script = f"{SCRIPT}; import hornbeam, os; assert hornbeam.__file__.startswith(os.getcwd())"
    result = run_script(directory, script)
    entry_directory.chmod(0o755)
    assert result == LOADED
    assert {path: path.stat().st_mtime_ns for path in list_entries(directory)} == modification_times


def test_corrupt_entries_are_replaced(directory):
    for path in list_entries(directory):
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert [run_script(directory, SCRIPT) for _ in range(2)] == [COMPILED, LOADED]


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_full_disk_is_ignored(tmp_path):
    write_files(tmp_path, FILES)
    script = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16)); {SCRIPT}"
    assert run_script(tmp_path, script) == COMPILED
    assert list_entries(tmp_path) == []


def test_edit_during_a_process_does_not_poison_the_cache(directory):
    # The edit precedes the import of the compile cache, which therefore reads the new source.
    script = f"""
        import pathlib, sample.constants
        pathlib.Path(sample.constants.__file__).write_text("STEP = 2")
        {SCRIPT}
    """
    assert run_script(directory, script) == COMPILED
    assert run_script(directory, SCRIPT) == ("12 22", True)


def test_other_cpu_compiles_again(directory):
    assert run_script(directory, SCRIPT, NUMBA_CPU_NAME="generic") == COMPILED
