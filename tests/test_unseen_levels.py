"""Levels without an exact match: near matches, pooled levels, and the warning about the rest."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
from runtimes import postgresql_server, run_onnx
from scoring_paths import EXPORT_PATHS, assert_path_agrees, score_through
from test_export_raw_rows import stumps_between

import hornbeam as hb
from hornbeam.data.columns import UNSEEN
from hornbeam.data.ingest import open_table
from hornbeam.data.profile import ColumnProfile
from hornbeam.data.schema import Schema, infer_schema
from hornbeam.errors import UnseenLevelsWarning
from hornbeam.formats import native
from hornbeam.formats.trees import Tree, assemble
from hornbeam.model.scoring import Scorer
from hornbeam.model.unseen import is_excessive

PATHS = ("pandas", "predict_one", "reloaded", *EXPORT_PATHS)
MISSING_SCORE = -2.0


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as run:
        yield run


def build_frame(levels):
    return pd.DataFrame({"job": levels})


def build_code_model(levels, pooled=(), unseen_share=0.0, **options):
    """A model whose score is the code of the level, or `MISSING_SCORE`."""
    (column,) = infer_schema(open_table(build_frame(levels)), ["job"], **options).columns
    if pooled:
        categories = tuple(level for level in column.categories if level not in pooled)
        profile = ColumnProfile(unseen_share=unseen_share)
        column = dataclasses.replace(column, categories=categories, profile=profile)
    trees = []
    for code in range(-1, len(column.categories)):
        tree = Tree.of_leaves(3)
        tree.feature[0], tree.left[0], tree.right[0] = 0, 1, 2
        tree.send_left(0, [code])
        tree.missing_left[0], tree.value[1:, 0] = False, (code - MISSING_SCORE, 0)
        trees.append(tree)
    forest = assemble(trees, np.full(1, MISSING_SCORE), 1, 1)
    return Scorer(Schema((column,), True), forest, "squared_error", "identity")


def get_expected_codes(model, categories):
    codes = model.schema.columns[0].codes | {None: MISSING_SCORE}
    return [codes.get(category, UNSEEN) for category in categories]


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenLevelsWarning")
@pytest.mark.parametrize("path", PATHS)
def test_near_matches_get_the_code_of_their_category(path, postgresql):
    matches = {
        "clerk    ": ["clerk", "\u00a0CLERK\r\n", "Ｃｌｅｒｋ\u3000", "\ufeffclerk"],
        "Straße": ["STRASSE", "straße"],
        "GROSSHANDEL": ["Großhandel"],
        "ΟΔΟΣ": ["οδος"],
        "İzmir": ["IZMIR", "izmir"],
        "ガス": ["ｶﾞｽ"],
        "ﾊﾟﾝ": ["パン"],
        "New York": ["new\u00a0york", "NEW YORK "],
        "a.b]": ["A.B]"],
        "00123": ["123", " ０１２３"],
        "0": ["000"],
        "x": ["x"],
        "X": ["X"],
        "unseen": ["cler", "clerks", "clerk 2", "NewYork", "1230", "axb]", "grosshandelx", "😀"],
        None: ["", "  ", None],
    }
    model = build_code_model([key for key in matches if key != "unseen"])
    pairs = [(level, key) for key, levels in matches.items() for level in levels]
    levels, categories = zip(*pairs, strict=True)
    expected = get_expected_codes(model, categories)
    assert_path_agrees(path, model, build_frame(levels), expected, postgresql)


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenLevelsWarning")
@pytest.mark.parametrize("path", ["predict_one", *EXPORT_PATHS])
@pytest.mark.parametrize("alphabet", ["aAb01 -", "aAａ0０ \tsSßéÉ\\^'"])
def test_random_text_gets_one_code_through_every_path(path, alphabet, postgresql):
    generator = np.random.default_rng(0)
    texts = [
        "".join(generator.choice(list(alphabet), size)) for size in generator.integers(0, 5, 500)
    ]
    model = build_code_model(texts[:25])
    column = model.schema.columns[0]
    frame = build_frame([text for text in texts if not column.code_of(text) < UNSEEN])
    expected = model.predict(frame)
    assert ((expected >= 0) & ~frame["job"].isin(column.categories)).sum() > 10
    assert_path_agrees(path, model, frame, expected, postgresql)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("levels", "level"),
    [
        (["clerk", "Clerk"], "CLERK"),
        (["007", "7"], "07"),
        ([0.1, 0.1 + 1e-12], float(np.float32(0.1))),
    ],
)
def test_level_that_resembles_two_categories_is_refused_by_name(path, levels, level, postgresql):
    with pytest.raises(Exception, match=r"job'+ holds.*resembles"):
        score_through(path, build_code_model(levels), build_frame([level]), postgresql)


@pytest.mark.parametrize("path", PATHS)
def test_pooled_training_levels_are_never_refused(path, postgresql):
    pooled = {"clerk ": "clerk", "007": "unseen", "PILOT": "unseen", "nurse": "unseen"}
    model = build_code_model(["clerk", "7", "pilot", "Pilot", *pooled], pooled)
    expected = get_expected_codes(model, [*pooled.values(), "7"])
    assert_path_agrees(path, model, build_frame([*pooled, "07"]), expected, postgresql)
    assert b"nurse" not in native.to_bytes(model)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "levels",
    [["a", "b", None], [1.5, 2.0, None], pd.to_datetime(["2021-01-01", "2022-01-01", None])],
)
def test_column_without_categories_scores_and_exports(path, levels, postgresql):
    model = build_code_model(levels, ["a", "b", 1.5, 2.0, "2021-01-01", "2022-01-01"])
    assert model.schema.columns[0].categories == ()
    assert_path_agrees(
        path, model, build_frame(levels), [UNSEEN, UNSEEN, MISSING_SCORE], postgresql
    )


def test_pooling_one_type_of_a_mixed_column_keeps_it_valid():
    levels = [1, 2, "other"]
    assert build_code_model(levels, ["other"]).predict(build_frame(levels)).tolist() == [
        0,
        1,
        UNSEEN,
    ]


@pytest.mark.parametrize("path", PATHS)
def test_format_version_1_matches_exactly(path, postgresql):
    model = build_code_model(["clerk", "007"], format_version=1)
    frame = build_frame(["clerk", "Clerk", "7", ""])
    assert_path_agrees(path, model, frame, [1, UNSEEN, UNSEEN, UNSEEN], postgresql)


def test_continuation_keeps_the_scores_of_near_matches():
    X, later = build_frame(["clerk", "pilot"] * 30), build_frame(["CLERK ", "nurse"] * 30)
    y = np.tile([0.0, 1.0], 30)
    start = hb.train(hb.Dataset(X, y), n_estimators=5)
    model = hb.train(hb.Dataset(later, y), n_estimators=5, init_model=start)
    assert model.schema.columns[0].categories == ("clerk", "pilot", "nurse")
    np.testing.assert_array_equal(model.predict(later[:2], n_rounds=5), start.predict(later[:2]))


def test_onnx_refuses_a_blank_category_as_its_missing_value(tmp_path):
    pytest.importorskip("onnx")
    model = hb.Model.of(build_code_model([" ", "a"]))
    with pytest.raises(ValueError, match="missing_text"):
        model.export(tmp_path / "model.onnx")
    model = hb.Model.of(build_code_model(["a"]))
    model.export(tmp_path / "model.onnx")
    frame = build_frame(["", None, "b"])
    np.testing.assert_allclose(
        run_onnx(str(tmp_path / "model.onnx"), frame), model.predict(frame), 1e-6
    )


def record_warnings(model, X, **options):
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        model.predict(X, **options)
    return [record for record in records if record.category is UnseenLevelsWarning]


@pytest.mark.parametrize("row_count", [30, 150_000])
def test_excess_of_unseen_rows_gives_one_warning(row_count):
    frame = build_frame(pd.Categorical(np.resize(["a", "new", "b"], row_count)))
    (record,) = record_warnings(build_code_model(["a", "b"]), frame, n_jobs=2)
    assert f"'job' has unseen levels in {row_count // 3:,} of {row_count:,}" in str(record.message)
    assert record.filename == __file__


def test_short_matrix_is_checked_too():
    model = stumps_between(np.array([[1.0], [2.0]]), categorical_features=[0])
    assert len(record_warnings(model, np.full((20, 1), 3.0))) == 1


def test_expected_unseen_rows_give_no_warning():
    frame, model = build_frame(["a", "new"] * 500), build_code_model(["a", "b"])
    assert not record_warnings(model, frame[:8])
    assert not record_warnings(build_code_model(["a", "b"], ["b"], unseen_share=0.4), frame)
    assert not record_warnings(build_code_model(["a", "b"], format_version=1), frame)
    assert not record_warnings(dataclasses.replace(model, forest=model.forest.head(0)), frame)


@pytest.mark.parametrize("share", [0.001, 0.05, 0.5, 0.9])
@pytest.mark.parametrize("row_count", [10, 40, 1000])
def test_sampling_noise_gives_no_warning(share, row_count):
    counts = np.random.default_rng(0).binomial(row_count, share, 2000).tolist()
    assert not any(is_excessive(count, row_count, share) for count in counts)
    assert is_excessive(1000, 1000, share)


@pytest.mark.parametrize("path", PATHS)
def test_typed_text_matches_a_new_spelling_of_two_known_ones(path, postgresql):
    levels = ["Midwest"] * 100 + ["midwest"] * 100 + ["South"] * 100 + ["somewhere"]
    X, y = pd.DataFrame({"region": levels}), np.repeat([1.0, 2.0, 9.0, 9.0], [100, 100, 100, 1])
    model, rows = (
        hb.train(hb.Dataset(X, y), n_estimators=20),
        pd.DataFrame({"region": ["MIdwest "]}),
    )
    assert model.predict(rows) == model.predict(X[:1])
    assert_path_agrees(path, model, rows, model.predict(rows), postgresql)
