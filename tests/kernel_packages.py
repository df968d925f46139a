"""Temporary packages of tiny kernels, and processes that run them with their own compile cache."""

import os
import subprocess
import sys
import textwrap

COMPILING = "compiling for this machine"
TIMEOUT_SECONDS = 200


def write_files(directory, files):
    for name, text in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))


def start_script(directory, script, **variables):
    """Start ``script`` in ``directory``, with the cache in its subdirectory ``cache``."""
    defaults = {"NUMBA_CACHE_DIR": str(directory / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=directory,
        env=os.environ | defaults | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_result(process):
    """Return the standard output of a successful ``process``, and whether it compiled anything."""
    try:
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == 0, stderr
    return stdout.strip(), COMPILING in stderr


def run_script(directory, script, **variables):
    return wait_for_result(start_script(directory, script, **variables))
