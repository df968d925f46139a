"""ONNX and SQL carry the whole schema, so they score raw rows as the model does."""

import dataclasses
import itertools
import re

import numpy as np
import pandas as pd
import pytest
from forests import SHAPES, random_frame, random_model
from runtimes import postgresql_server, run_duckdb, run_onnx, run_sqlite

from hornbeam.data.arithmetic import OPERATIONS, Arithmetic
from hornbeam.data.columns import Column
from hornbeam.data.ingest import open_table
from hornbeam.data.schema import infer_schema
from hornbeam.errors import ExportError, ParameterError
from hornbeam.formats import native
from hornbeam.formats.export import export_model
from hornbeam.formats.sql_dialects import SQLite
from hornbeam.formats.sql_writer import margin_query, write_sql
from hornbeam.formats.trees import Tree, assemble
from hornbeam.model.scoring import Scorer

DIALECTS = ("duckdb", "sqlite", "postgresql")


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as run:
        yield run


def _database(request, dialect):
    runners = {"duckdb": run_duckdb, "sqlite": run_sqlite}
    return runners.get(dialect) or request.getfixturevalue("postgresql")


@pytest.fixture(params=DIALECTS)
def database(request):
    return request.param, _database(request, request.param)


@pytest.fixture(params=[*DIALECTS, "onnx"])
def check(request, tmp_path):
    """Asserts that an export gives the model's predictions."""

    def check(model, frame, raw=False):
        if request.param == "onnx":
            pytest.importorskip("onnx")
            export_model(model, tmp_path / "model.onnx", raw=raw)
            found, tolerance = run_onnx(str(tmp_path / "model.onnx"), frame), 2e-6
        else:
            export_model(model, tmp_path / "model.sql", dialect=request.param, raw=raw)
            query = (tmp_path / "model.sql").read_bytes().decode()
            found = _database(request, request.param)(query, frame).to_numpy(float)
            found, tolerance = found[:, 0] if found.shape[1] == 1 else found, 1e-12
        expected = model.predict(frame, raw=raw)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)

    return check


def stumps_between(frame, derived=(), **schema_options):
    """A model that gives every distinct value of every column a score of its own."""
    schema = dataclasses.replace(infer_schema(open_table(frame), **schema_options), derived=derived)
    table, rng, trees = schema.encode(frame), np.random.default_rng(0), []
    for at, column in enumerate([*schema.columns, *[Column(0)] * len(derived)]):
        values = np.unique(table.column(at)).astype(float)
        for value, following in zip(values, [*values[1:], np.nan], strict=True):
            if np.isnan(value):
                continue
            tree = Tree.of_leaves(3)
            tree.feature[0], tree.left[0], tree.right[0] = at, 1, 2
            tree.threshold[0] = value if np.isnan(following) else (value + following) / 2
            tree.missing_left[0], tree.value[1:, 0] = rng.integers(2), rng.normal(size=2)
            if column.kind == "category" or value in column.encoded_special_values:
                tree.send_left(0, [value])
            trees.append(tree)
    forest = assemble(trees, np.zeros(1), schema.n_features, 1)
    return Scorer(schema, forest, "squared_error", "identity")


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_at_thresholds_with_gaps_and_unseen_categories(check, shape):
    model = random_model(1, shape=shape, n_rounds=25, max_leaves=20, n_categories=70, decimals=17)
    check(model, random_frame(model, 600))


@pytest.mark.parametrize(
    ("link", "n_outputs", "vector_leaves"),
    [("logit", 1, False), ("log", 1, False), ("softmax", 3, False), ("softmax", 18, True),
     ("sorted", 4, True), ("identity", 2, False)],
)  # fmt: skip
def test_links_and_outputs(check, link, n_outputs, vector_leaves):
    model = random_model(2, link=link, n_outputs=n_outputs, vector_leaves=vector_leaves)
    check(model, random_frame(model, 200))


def test_raw_margins(check):
    model = random_model(2, link="logit")
    check(model, random_frame(model, 50), raw=True)


@pytest.mark.parametrize(("link", "margin"), [("logit", [-1e4]), ("softmax", [1e4, 0, -1e4])])
def test_extreme_margins(check, link, margin):
    model = random_model(2, link=link, n_outputs=len(margin))
    model = dataclasses.replace(model, forest=dataclasses.replace(model.forest, base_margin=margin))
    check(model, random_frame(model, 20))


def test_no_trees_and_no_rows(check):
    model = random_model(3)
    frame = random_frame(model, 5)
    check(dataclasses.replace(model, forest=model.forest.head(0)), frame)
    plain = random_model(3, plain=True)
    check(plain, random_frame(plain, 0))


def test_two_thousand_trees(check):
    model = random_model(4, n_rounds=2000, max_leaves=3, plain=True)
    model = dataclasses.replace(
        model, forest=dataclasses.replace(model.forest, value=model.forest.value / 50)
    )
    check(model, random_frame(model, 100))


def test_deep_trees(check):
    model = random_model(5, shape="chain", n_rounds=2, max_leaves=300)
    check(model, random_frame(model, 100))


def test_more_category_columns_than_a_database_joins(check):
    frame = pd.DataFrame({f"c{at}": np.roll(["a", "b", "a"], at) for at in range(70)})
    check(stumps_between(frame), frame)


def test_names_and_categories_stay_text(check):
    texts = ["O'Brien", 'say "x"', "a\\", "'); DROP TABLE data; --", "%s ? $1", "Zürich", "NA",
             "None", "nan", "NULL", "two\nlines", "a", "A", "a ", "😀"]  # fmt: skip
    names = ["조회[6M]:건", "a b", "a_b", 'x" FROM y; --', "it's", "select", "prediction", "f0",
             "position", "v0", "c0", "back\\slash"]  # fmt: skip
    frame = pd.DataFrame({name: np.roll([*texts, None], at) for at, name in enumerate(names)})
    check(stumps_between(frame), frame)


@pytest.mark.parametrize("units", [(3.0, 0.7), (1e-300, 1e300)])
def test_arithmetic_on_two_columns(check, units):
    values = [0, 0.1, -7, 1e-110, 1e110, 1e-300, 1e300, np.inf, np.nan]
    frame = pd.DataFrame(itertools.product(values, values), columns=["a", "b"])
    model = stumps_between(frame, tuple(Arithmetic((0, 1), sign, units) for sign in OPERATIONS))
    forest = dataclasses.replace(model.forest, value=model.forest.value / 10)
    check(native.from_bytes(native.to_bytes(dataclasses.replace(model, forest=forest))), frame)


def test_column_types(check):
    start, steps = pd.Timestamp("2024-03-01 12:00", tz="Europe/Berlin"), np.arange(6)
    frame = pd.DataFrame(
        {
            "flag": pd.array([True, False, None, True, False, True]),
            "single": np.array([0.1, 0.2, -999.9, np.nan, 1e-30, 3], np.float32),
            "id": pd.array([2**60, 2**60 + 1, None, 2**60 + 2, -7, 2**60 + 5]),
            "key": pd.array([2**60, 2**60 + 1, None, 5, -7, 5]),
            "rate": [0.1, 0.25, np.nan, 0.1, 1e300, -0.0],
            "yes": [True, False, True, True, False, False],
            "when": start + pd.to_timedelta([0, 1, 999_999, None, 10**6, 10**12], "us"),
            "early": pd.to_datetime(["1950-01-01", "1969-12-31", None, *["2024-01-01"] * 3]),
            "span": pd.to_timedelta(steps * 1500, "ms"),
        }
    )
    special = {"single": {-999.9: "none"}, "id": {-7: "none"}}
    categorical = ["key", "rate", "yes"]
    check(stumps_between(frame, special_values=special, categorical_features=categorical), frame)


@pytest.mark.parametrize("check", ["duckdb", "sqlite", "onnx"], indirect=True)
def test_nanoseconds(check):
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta([0, 1, 2, None, 999_999_999], "ns")
    frame = pd.DataFrame({"when": times})
    check(stumps_between(frame), frame)


def test_ids_offsets_and_another_table(database):
    dialect, run = database
    model = dataclasses.replace(random_model(6, link="log"), needs_offset=True)
    frame = random_frame(model, 40).assign(id=np.arange(40)[::-1], position="p", exposure=0.5)
    frame.loc[3, "exposure"] = np.nan
    query = write_sql(model, dialect, 'my "table"', ["id", "position"], "exposure")
    found = run(query, frame, 'my "table"')
    expected = model.predict(frame, offset=0.5)
    expected[3] = np.nan
    assert list(found) == ["id", "position", "prediction"]
    assert found["id"].tolist() == frame["id"].tolist()
    np.testing.assert_allclose(found["prediction"].astype(float), expected, rtol=1e-12)
    with pytest.raises(ParameterError, match="offset_column"):
        write_sql(model, dialect)


def test_the_margin_can_be_reused(database):
    dialect, run = database
    model = random_model(7, link="logit")
    frame = random_frame(model, 30)
    query, (margin,) = margin_query(model, dialect)
    found = run(query.finish({"points": f"487 - 29 * {margin}"}), frame)
    np.testing.assert_allclose(found["points"], 487 - 29 * model.predict(frame, raw=True))


def test_the_database_refuses_a_missing_column_or_text_for_a_number(database):
    dialect, run = database
    model = random_model(7, plain=True)
    frame, query = random_frame(model, 5), write_sql(model, dialect)
    with pytest.raises(Exception, match="x1"):
        run(query, frame.drop(columns="x1"))
    with pytest.raises(Exception, match=r"plenty|JSON"):
        run(query, frame.assign(x1="plenty"))


@pytest.mark.parametrize(
    ("columns", "dialect", "reason"),
    [
        ({"age": [1, 2], "Age": [1, 2]}, "duckdb", "cannot tell 'age' from 'Age'"),
        ({"x" * 63 + "a": [1, 2], "x" * 63 + "b": [1, 2]}, "postgresql", "cannot tell"),
        ({"a": ["x\0", "y"]}, "sqlite", "NUL"),
        ({"a": np.array([2**63 + 5, 2**63 + 7], np.uint64)}, "sqlite", "64-bit"),
    ],
)
def test_what_sql_cannot_hold_is_refused(columns, dialect, reason):
    with pytest.raises(ExportError, match=reason):
        write_sql(stumps_between(pd.DataFrame(columns)), dialect)


@pytest.mark.parametrize("value", ["01/03/2024", 1_709_251_200])
def test_sqlite_refuses_a_time_that_it_cannot_read(value):
    frame = pd.DataFrame({"when": pd.to_datetime(["2024-01-01", "2024-06-01"])})
    with pytest.raises(Exception, match="malformed JSON"):
        run_sqlite(write_sql(stumps_between(frame), "sqlite"), frame.assign(when=value))


def test_onnx_lists_categories_up_to_its_limit(tmp_path):
    pytest.importorskip("onnx")
    model = random_model(0, n_categories=10_001, derived=False)
    tree, frame = Tree.of_leaves(3), random_frame(model, 50)
    tree.feature[0], tree.left[0], tree.right[0], tree.value[1] = 5, 1, 2, 1

    def exported(n_listed):
        tree.send_left(0, np.arange(n_listed))
        listing = dataclasses.replace(model, forest=assemble([tree], np.zeros(1), 7, 1))
        export_model(listing, tmp_path / "model.onnx")
        return run_onnx(str(tmp_path / "model.onnx"), frame), listing.predict(frame)

    np.testing.assert_array_equal(*exported(9_998))
    with pytest.raises(ExportError, match="10,000"):
        exported(10_000)


def test_onnx_of_an_array_model_takes_one_matrix_and_an_offset(tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    X = np.random.default_rng(0).normal(size=(10, 3))
    model = dataclasses.replace(
        stumps_between(X, (Arithmetic((2, 0), "/", (1.0, 2.0)),)), needs_offset=True
    )
    export_model(model, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["prediction"], {"X": X, "offset": np.arange(10.0)})
    np.testing.assert_allclose(found, model.predict(X, offset=np.arange(10)), atol=1e-5)


def test_onnx_never_takes_a_category_for_a_missing_value(tmp_path):
    onnx = pytest.importorskip("onnx")
    frame = pd.DataFrame({"note": ["", "a", None]})
    model, path = stumps_between(frame), tmp_path / "model.onnx"
    with pytest.raises(ExportError, match="missing_text"):
        export_model(model, path)
    export_model(model, path, missing_text="<none>")
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(run_onnx(str(path), frame, "<none>"), model.predict(frame), 1e-6)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("model.bin", {}, "format must be one of"),
        ("model.sql", {"format": "pmml"}, "not 'pmml'"),
        ("model.sql", {"dialect": "oracle"}, "dialect must be one of"),
        ("model.txt", {"dialect": "sqlite"}, "not 'dialect'"),
        ("model.sql", {"table": "hornbeam_0"}, "table must be"),
    ],
)
def test_bad_options_leave_the_old_file(tmp_path, name, options, reason):
    (tmp_path / name).write_text("old")
    with pytest.raises(ParameterError, match=reason):
        export_model(random_model(0), tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_onnx_score_is_affine_in_the_margin():
    onnx = pytest.importorskip("onnx")
    from hornbeam.formats.onnx_writer import write_onnx_score

    frame = pd.DataFrame({"job": ["clerk", "pilot", None], "age": [20, 30, 40]})
    model = dataclasses.replace(stumps_between(frame), link="logit")
    content = write_onnx_score(model, 487.0, -29.0)
    onnx.checker.check_model(content, full_check=True)
    assert [output.name for output in onnx.load_from_string(content).graph.output] == ["score"]
    np.testing.assert_allclose(
        run_onnx(content, frame), 487 - 29 * model.predict(frame, raw=True), 1e-6
    )


def test_sqlite_literals_are_exact_without_parsing_a_fraction():
    bit_patterns = np.random.default_rng(0).integers(0, 2**64, 500, np.uint64).view(np.float64)
    values = [28.790991, -0.1, 5e-324, 1.7976931348623157e308, 2.0**53, 2.0**63, 3.0, 0.0, -np.inf]
    values += bit_patterns[np.isfinite(bit_patterns)].tolist()
    literals = list(map(SQLite().number, values))
    assert not re.search(r"\.(?!0\b)", " ".join(literals))
    found = run_sqlite(f"SELECT {', '.join(literals)}", pd.DataFrame({"a": [1]}))
    assert found.iloc[0].tolist() == values


@pytest.mark.parametrize("cell", ["[5]", '"5"', "{}", "null", "5 kg", "0x10", b"5"])
def test_sqlite_refuses_text_that_is_not_a_number(cell):
    model = stumps_between(pd.DataFrame({"a": [0, 5, 7]}))
    with pytest.raises(Exception, match="malformed JSON"):
        run_sqlite(write_sql(model, "sqlite"), pd.DataFrame({"a": [cell]}))


def test_sqlite_reads_text_that_spells_a_number():
    frame = pd.DataFrame({"a": [5, 7, 0.5, 1, np.nan, np.nan]})
    model, texts = (
        stumps_between(frame),
        pd.DataFrame({"a": [" 5", "007", "5e-1", "true", "", "NaN"]}),
    )
    found = run_sqlite(write_sql(model, "sqlite"), texts)["prediction"]
    np.testing.assert_allclose(found, model.predict(frame), 1e-12)
