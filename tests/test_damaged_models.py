"""A damaged file is refused with a `ModelFileError`, or gives a model that is safe to run."""

import contextlib
import hashlib
import importlib.util
import json
import random
import re
import struct
from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from forests import random_model

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.errors import DataError, ModelFileError
from hornbeam.formats import native
from hornbeam.formats.reading import read_model

N_MUTATIONS = 500
NUMBERS = [0, 1, 2, -1, -2, 7, 2**31 - 1, 2**31, 2**32 + 1, -(2**63), 2**64, 10**30, 0.5, 1e308]
VALUES = [*NUMBERS, *map(str, NUMBERS), np.nan, np.inf, None, True, "", "x", [], {}, [[0]], [0, 0]]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:XGBoost before")


def with_ratio(model):
    derived = (*model.schema.derived, Arithmetic((0, 1), "/", (2.0, 0.5)))
    return replace(model, schema=replace(model.schema, derived=derived))


class ModelFiles(dict):
    def __missing__(self, name):
        """Only CatBoost's files can be absent, so only the tests that read one are skipped."""
        pytest.importorskip("catboost")
        raise KeyError(name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("models") / "model.json"
    x, first, second = rng.normal(size=300), rng.integers(5, size=300), rng.integers(4, size=300)
    y = x + (first + second) % 2 * 3 + first
    frame = pd.DataFrame(
        {"x": x, "a": pd.Categorical(first), "b": pd.Categorical(second.astype(str))}
    )
    data = xgb.DMatrix(frame, y, enable_categorical=True)
    booster = xgb.train({"nthread": 1, "max_depth": 3}, data, 2)
    settings = {"num_threads": 1, "verbose": -1, "num_leaves": 6, "min_data_per_group": 5}
    found = {
        "native": native.to_bytes(with_ratio(random_model(0, n_rounds=2, max_leaves=4))),
        "xgboost": bytes(booster.save_raw("json")),
        "ubjson": bytes(booster.save_raw("ubj")),
        "lightgbm": lgb.train(settings, lgb.Dataset(frame, y), 2).model_to_string().encode(),
    }
    if importlib.util.find_spec("catboost") is None:
        return ModelFiles(found)
    catboost = importlib.import_module("catboost")
    for name, options in {
        "catboost": {"max_ctr_complexity": 3},
        "nested": {"grow_policy": "Depthwise", "one_hot_max_size": 4},
    }.items():
        peer = catboost.CatBoostRegressor(
            4, depth=3, thread_count=1, verbose=0, allow_writing_files=False, **options
        )
        peer.fit(frame, y, cat_features=["a", "b"]).save_model(str(path), format="json")
        document = json.loads(path.read_text("utf-8"))
        # Without the settings that are never read, more mutations land where they matter.
        loss = document["model_info"]["params"]["loss_function"]
        document["model_info"] = {"params": {"loss_function": loss}}
        found[name] = json.dumps(document).encode()
    return found | {"hashed": native.to_bytes(read_model(found["catboost"]))}


def signed(body):
    return body + hashlib.sha256(body).digest()


def mutate_bytes(content, rng):
    at = rng.randrange(len(content))
    size = rng.choice([1, 1, 1, 4, 8])
    new = rng.choice([rng.randbytes(size), b"\xff" * size, b"\0" * size, b"", b"7" * (size + 1)])
    return content[:at] + new + content[at + size :]


def mutate_json(content, rng):
    document, places = json.loads(content), []
    containers = [document]
    for container in containers:
        keys = list(container if isinstance(container, dict) else range(len(container)))
        places += [(container, key) for key in rng.sample(keys, len(keys))[:30]]
        containers += [container[key] for key in keys if isinstance(container[key], dict | list)]
    container, key = rng.choice(places)
    if rng.random() < 0.15:
        del container[key]
    else:
        container[key] = rng.choice(VALUES)
    return json.dumps(document).encode()


def mutate_text(content, rng):
    end = content.index(b"end of trees")
    found = rng.choice(list(re.finditer(rb"-?[\d.]+|\n.*", content[:end])))
    return content[: found.start()] + str(rng.choice(VALUES)).encode() + content[found.end() :]


def mutate_native(content, rng):
    """With a correct checksum, so that the checks behind it are reached."""
    (size,) = struct.unpack_from("<Q", content, 12)
    header, arrays = content[20 : 20 + size], content[20 + size : -32]
    if rng.random() < 0.5:
        header = mutate_json(header, rng)
    else:
        arrays = mutate_bytes(arrays, rng)
    return signed(content[:12] + struct.pack("<Q", len(header)) + header + arrays)


def walk_with_bounds_checks(model):
    """Follows every branch in plain Python, where a bad index raises and a cycle overflows."""
    forest = model.forest

    def visit(root, stop, node):
        assert root <= node < stop
        if forest.left[node] == -1:
            return 1
        assert 0 <= forest.feature[node] < model.schema.n_features
        return sum(visit(root, stop, root + side[node]) for side in (forest.left, forest.right))

    for root, stop, output in zip(
        forest.tree_start, forest.tree_start[1:], forest.tree_output, strict=False
    ):
        assert 2 * visit(root, stop, root) - 1 == stop - root
        assert 0 <= output <= forest.n_outputs - forest.value.shape[1]


def rows_for(model):
    return pd.DataFrame(
        {
            column.name: pd.Series([*column.categories[:1], None, None][:2], dtype=object)
            for column in model.schema.columns
        }
    )


@pytest.mark.parametrize(
    ("name", "mutate"),
    [
        *[(name, mutate_native) for name in ("native", "hashed")],
        *[(name, mutate_json) for name in ("xgboost", "catboost", "nested")],
        *[(name, mutate_bytes) for name in ("xgboost", "ubjson", "lightgbm", "catboost")],
        ("lightgbm", mutate_text),
    ],
)
def test_seeded_mutations(files, name, mutate):
    n_refused = n_scored = 0
    for seed in range(N_MUTATIONS):
        try:
            model = read_model(mutate(files[name], random.Random(seed)))
        except ModelFileError:
            n_refused += 1
            continue
        walk_with_bounds_checks(model)
        native.from_bytes(native.to_bytes(model))
        if seed % 5 == 0 or n_scored == 0:
            with contextlib.suppress(DataError):
                assert len(model.predict(rows_for(model), raw=True, offset=0)) == 2
                n_scored += 1
    assert n_scored > 0
    assert N_MUTATIONS / 10 < n_refused < N_MUTATIONS


@pytest.mark.parametrize("name", ["xgboost", "ubjson", "lightgbm", "catboost"])
def test_truncated_files(files, name):
    content = files[name].rstrip() if name == "lightgbm" else files[name]
    # LightGBM's command line writes no line of labels, so a file may end just before it.
    whole = content.find(b"end of parameters\n") + len(b"end of parameters\n")
    for size in {*range(0, len(content), 13), *range(len(content) - 80, len(content))}:
        if name != "lightgbm" or size not in (whole, whole + 1):
            with pytest.raises(ModelFileError):
                read_model(content[:size])


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "reason"),
    [
        ("xgboost", rb'left_children":\[1', b'left_children":[0', "cycle"),
        ("xgboost", rb'right_children":\[2', b'right_children":[1', "cycle"),
        ("xgboost", rb'split_indices":\[\d', b'split_indices":[4294967296', "feature|inconsistent"),
        ("xgboost", rb'num_feature":"3', b'num_feature":"2000000000', "limit"),
        ("xgboost", rb'num_class":"0', b'num_class":"2000000000', "limit"),
        ("xgboost", rb'num_trees":"2', b'num_trees":"200000000000', "instead of"),
        ("xgboost", rb'num_nodes":"\d+', b'num_nodes":"200000000000', "instead of"),
        ("xgboost", rb'"attributes":', b'"attributes":' + b"[" * 200_000, "damaged"),
        ("ubjson", rb"\[\$d#L\0\0", b"[$d#L\x7f\xff", "past the end"),
        ("ubjson", rb"\[#L\0\0", b"[#L\x7f\xff", "damaged"),
        ("ubjson", rb"\[#L", b"[" * 200_000, "damaged"),
        ("lightgbm", rb"left_child=-?\d", b"left_child=0", "cycle"),
        ("lightgbm", rb"num_leaves=\d", b"num_leaves=2000000000", "instead of"),
        ("lightgbm", rb"max_feature_idx=2", b"max_feature_idx=2000000000", "limit"),
        ("lightgbm", rb"per_iteration=1", b"per_iteration=2000000000", "limit"),
        ("lightgbm", rb"(?s)Tree=1.*end of trees", b"end of trees", "as many trees"),
        ("catboost", rb'"splits": \[', b'"splits": [' + b'{"split_index": 0},' * 25, "instead of"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_cycles_and_absurd_sizes(files, name, pattern, replacement, reason):
    damaged = re.sub(pattern, lambda _: replacement, files[name])
    with pytest.raises(ModelFileError, match=reason):
        read_model(damaged)
