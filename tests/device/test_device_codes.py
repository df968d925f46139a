"""Binning on the device gives the CPU's codes, wherever and however the table is laid out."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sizes import size

import hornbeam as hb
from hornbeam.data import device_chunks
from hornbeam.data.bins import find_bins
from hornbeam.data.codes import assign_bins
from hornbeam.data.device_arrays import DeviceMatrix
from hornbeam.data.ingest import open_table
from hornbeam.data.schema import infer_schema
from hornbeam.engines.cuda.codes import upload_codes
from hornbeam.params import parse_params
from hornbeam.runtime.cuda import count_cards, on_card, to_device, to_host, xp
from hornbeam.training.problem import pose

ROWS = size(300, 500_000)
READING = {"categorical_features": [3], "special_values": {2: {-9: "unknown", 0.1: "tenth"}}}


@pytest.fixture(autouse=True)
def _several_chunks(monkeypatch):
    monkeypatch.setattr(device_chunks, "CHUNK_CELLS", 2 * ROWS)


class Tensor:
    """Behaves as a PyTorch tensor does: it is shared through DLPack, and only once detached."""

    def __init__(self, array, requires_grad=True):
        self._array, self.requires_grad = array, requires_grad

    def detach(self):
        return Tensor(self._array, False)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        if self.requires_grad:
            raise BufferError("use detach()")
        return self._array.__dlpack__(**options)

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad:
            raise RuntimeError("use detach()")
        return np.asarray(self._array)


class Interface:
    def __init__(self, array):
        self._array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def matrix(dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0, 50, (ROWS, 6))
    X[:, 3], X[:, 4] = rng.geometric(0.2, ROWS) + seed, rng.integers(0, 3, ROWS)
    X[::7, 2], X[1::7, 2] = -9, 0.1
    if np.dtype(dtype).kind == "f":
        X[rng.random(X.shape) < 0.1] = np.nan
        X[:2, 1] = np.inf, -np.inf
    return X.astype(dtype)


def binned(X, **reading):
    schema = infer_schema(open_table(X), **reading)
    table, width = schema.encode(X), schema.n_features
    budgets = np.resize([1000, 255, 16], width)
    return schema, find_bins(schema, table, None, budgets, np.full(width, 5.0), 2)[0], table


def assert_same_codes(bins, table, host_table):
    codes, expected = upload_codes(bins, table), assign_bins(bins, host_table, 1)
    narrow, wide, columns = to_host(codes.narrow), to_host(codes.wide), to_host(codes.column)
    for feature, column in enumerate(columns):
        found = narrow[:, column] if column >= 0 else wide[:, ~column]
        assert np.array_equal(found, expected.of(feature))
    assert np.array_equal(columns >= 0, bins.counts <= 256)
    assert not narrow[:, (columns >= 0).sum() :].any()
    assert to_host(codes.words).tobytes() == narrow.tobytes()


@pytest.mark.parametrize("reading", [{}, READING], ids=["numbers", "categories"])
@pytest.mark.parametrize(
    "arrange",
    [np.array, np.asfortranarray, lambda X: X[::-1, ::-1].astype(float)[::-1, ::-1], pd.DataFrame],
)
def test_host_tables(arrange, reading):
    schema, bins, table = binned(arrange(matrix()), **reading)
    assert_same_codes(bins, table, table)
    unseen = schema.encode(arrange(matrix(seed=40)))
    assert_same_codes(bins, unseen, unseen)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_sparse_tables(form):
    X = np.where(np.random.default_rng(1).random((ROWS, 6)) < 0.2, matrix(float), 0)
    schema, bins, table = binned(scipy.sparse.csr_array(X).asformat(form), **READING)
    assert_same_codes(bins, table, schema.encode(X))


@pytest.mark.parametrize("reading", [{}, READING], ids=["numbers", "categories"])
@pytest.mark.parametrize(
    ("dtype", "send"),
    [
        (np.float32, to_device),
        (np.float64, lambda X: to_device(X.T).T),
        (np.float32, lambda X: to_device(np.repeat(X[::-1], 2, axis=1))[::-1, ::2]),
        (np.float16, lambda X: Tensor(to_device(X))),
        (np.int64, lambda X: Interface(to_device(X))),
    ],
)
def test_device_arrays_get_the_bins_of_host_arrays(dtype, send, reading):
    X = matrix(dtype)
    schema, bins, table = binned(send(X), **reading)
    host_schema, host_bins, host_table = binned(X, **reading)
    assert schema.columns == host_schema.columns
    np.testing.assert_array_equal(bins.values, host_bins.values)
    assert_same_codes(bins, table, host_table)


@pytest.mark.parametrize("send", [np.array, to_device])
def test_batches(send):
    X = matrix()
    parts = [(send(part), np.arange(len(part))) for part in np.split(X, [1, ROWS // 2])]
    params = parse_params(READING)
    problem = pose(hb.Dataset.from_batches(lambda: parts), params, None, None)
    _, bins, _ = binned(X, **READING)
    assert_same_codes(bins, problem.examples.table, problem.schema.encode(X))


def test_integers_too_large_for_floats_stay_apart():
    X = 2**60 + np.arange(40).reshape(20, 2)
    _, bins, table = binned(to_device(X))
    assert bins.missing.tolist() == [20, 20]
    assert_same_codes(bins, table, binned(X)[2])


def test_a_device_matrix_is_read_in_place(monkeypatch):
    X = to_device(matrix())
    schema, bins, _ = binned(X)
    monkeypatch.delattr(DeviceMatrix, "fetch")
    table = infer_schema(open_table(X)).encode(open_table(X).take(slice(2, None)))
    assert to_host(device_chunks.upload_chunk(table).layout)[0, 0] == X[2:].data.ptr
    assert_same_codes(bins, table, schema.encode(matrix()[2:]))


def test_rows_on_another_card_are_copied_over():
    if count_cards() < 2:
        pytest.skip("needs two cards")
    _, bins, table = binned(to_device(matrix())[:, ::2])
    with on_card("cuda:1"):
        assert_same_codes(bins, table, binned(matrix()[:, ::2])[2])


@pytest.mark.parametrize("send", [to_device, Tensor, lambda array: Tensor(to_device(array))])
def test_a_cpu_fit_takes_tensors_and_device_arrays(send):
    X, rng = matrix(), np.random.default_rng(0)
    y, weights, offset = np.nan_to_num(X[:, 0]), rng.integers(0, 3, ROWS), rng.random(ROWS)
    given = hb.Dataset(send(X), send(y), send(weights), offset=send(offset))
    model = hb.train(given, n_estimators=3, categorical_features=[3])
    expected = hb.train(
        hb.Dataset(X, y, weights, offset=offset), n_estimators=3, categorical_features=[3]
    )
    assert np.array_equal(
        model.predict(send(X), offset=send(offset)), expected.predict(X, offset=offset)
    )


def test_unusable_device_arrays_are_refused():
    with pytest.raises(hb.DataError, match="not 1-dimensional"):
        hb.Dataset(xp.zeros(3), [1, 2, 3])
    with pytest.raises(hb.DataError, match="Complex"):
        hb.Dataset(xp.zeros((3, 1), complex), [1, 2, 3])
