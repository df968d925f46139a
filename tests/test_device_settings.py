"""Asking for a GPU where there is none, and not asking for one."""

import os
import subprocess
import sys
import textwrap

import pytest

import hornbeam as hb
from hornbeam.params import parse_params

PRELUDE = """
import sys
import numpy as np
import hornbeam as hb

X = np.random.default_rng(0).random((50, 2))
dataset = hb.Dataset(X, X[:, 0])
"""
# What CuPy does on a machine without a driver.
NO_DRIVER = """
class cuda:
    class runtime:
        class CUDARuntimeError(RuntimeError): pass
        @classmethod
        def getDeviceCount(cls): raise cls.CUDARuntimeError("cudaErrorInsufficientDriver")
"""
CALLS = [
    "hb.train(dataset, n_estimators=1, device='cuda')",
    "hb.Regressor(device='cuda:0').fit(X, X[:, 0])",
    "hb.cv(dataset, n_estimators=1, device='cuda')",
    "hb.tune(dataset, n_trials=1, device='cuda')",
    "hb.compat.xgboost.XGBRegressor(device='gpu').fit(X, X[:, 0])",
    "hb.compat.lightgbm.LGBMRegressor(device='gpu').fit(X, X[:, 0])",
]


def output_of(script, folder):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def errors_of(setup, folder):
    script = f"""
        import hornbeam.compat.lightgbm, hornbeam.compat.xgboost
        {setup}
        for call in {CALLS}:
            try:
                eval(call)
                print("no error")
            except hb.DeviceError as error:
                print(error)
    """
    messages = output_of(script, folder)
    assert len(messages) == len(CALLS)
    return messages


@pytest.mark.parametrize("package", ["numba_cuda", "cupy"])
def test_a_missing_extra_is_named(package, tmp_path):
    for message in errors_of(f"sys.modules[{package!r}] = None", tmp_path):
        assert "pip install '.[cuda12]'" in message


def test_no_gpu_is_an_error_and_not_a_cpu_fit(tmp_path):
    pytest.importorskip("numba_cuda")
    (tmp_path / "cupy.py").write_text(NO_DRIVER)
    for message in errors_of("", tmp_path):
        assert "no NVIDIA GPU can be used (cudaErrorInsufficientDriver)" in message


def test_the_cpu_never_touches_cuda(tmp_path):
    script = """
        model = hb.train(dataset, n_estimators=2, eval_set=[dataset])
        model.predict(X), model.explain(X)
        packages = ("cuda", "cupy", "numba.cuda", "numba_cuda", "hornbeam.runtime.cuda")
        print([name for name in sys.modules if name in packages])
    """
    assert output_of(script, tmp_path) == ["[]"]


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:0\n", "cuda:0,1", "CUDA", 0])
def test_a_misspelt_device_is_refused(device):
    with pytest.raises(hb.ParameterError, match="device cannot be"):
        parse_params({"device": device})


@pytest.mark.parametrize(
    ("name", "value"),
    [("tree_method", "exact"), ("tree_method", "approx"), ("boosting", "ordered")],
)
def test_what_runs_only_on_the_cpu_is_refused_by_name(name, value):
    with pytest.raises(hb.ParameterError, match=f"{name}='{value}' runs only with device='cpu'"):
        parse_params({"device": "cuda:1", name: value})
