"""The automatic mode and checkpoints on the device."""

import numpy as np
import pytest
from sizes import size
from test_device_engine import SMALL, assert_same, table

import hornbeam as hb
from hornbeam.engines.cpu.engine import CpuEngine
from hornbeam.formats.native import to_bytes
from hornbeam.runtime.cuda import to_device
from hornbeam.training.automatic import evaluation, pair_search, selection


def test_the_automatic_mode_chooses_as_on_the_cpu_without_a_fit_there(monkeypatch, tmp_path):
    for module, name, value in (
        (evaluation, "_MAX_CANDIDATE_ROUNDS", size(1, 20)),
        (selection, "_ROUND_FACTOR", size(2, 20)),
        (evaluation, "_TARGET_HELD_ROWS", 1),
        (pair_search, "_LEAST_ROWS", 1),
    ):
        monkeypatch.setattr(module, name, value)
    X, y = table()
    X, settings = X[["a", "c"]].to_numpy(), {"max_bins": size(4, 255), "min_split_gain": 3}
    expected = hb.train(hb.Dataset(X, y), **settings)
    monkeypatch.setattr(CpuEngine, "__init__", None)
    found = hb.train(
        hb.Dataset(to_device(X), y), device="cuda", checkpoint=tmp_path / "fit", **settings
    )
    assert found.parameters == expected.parameters
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=1e-9)


@pytest.mark.parametrize("first", ["cuda", "cpu"])
def test_a_checkpoint_resumes_on_the_device(first, tmp_path):
    dataset, settings = hb.Dataset(*table()), SMALL | {"max_leaves": 4, "subsample": 0.8}
    kept = {"checkpoint": tmp_path / "fit"}
    hb.train(dataset, device=first, **settings | kept | {"n_estimators": 1})
    resumed, unbroken = (hb.train(dataset, device="cuda", **settings | each) for each in (kept, {}))
    assert_same(resumed.forest, unbroken.forest)
    assert first == "cpu" or to_bytes(resumed) == to_bytes(unbroken)
