"""The quick ways to bins and codes give what the plain ways do."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from hornbeam.data.bins import find_bins
from hornbeam.data.bundles import commonest_bin, find_bundles
from hornbeam.data.codes import assign_bins
from hornbeam.data.ingest import open_table
from hornbeam.data.schema import infer_schema


def bins_of(schema, table, budget, weights=None):
    each = np.ones(schema.n_features, int)
    return find_bins(schema, table, weights, budget * each, 0.0 * each, threads=2)


@pytest.mark.parametrize("absent", [0.0, np.nan])
@pytest.mark.parametrize(("n_rows", "budget"), [(1, 255), (40, 4), (3000, 255)])
def test_sparse_columns_get_the_bins_of_dense_ones(n_rows, budget, absent):
    random = np.random.default_rng(n_rows)
    X = np.round(random.normal(size=(n_rows, 200)) * random.choice([1, 5, 1000], 200))
    X += random.choice([-9000, 0, 9000], 200)
    X[random.random(X.shape) < 0.01] = np.nan
    X[random.random(X.shape) < random.choice([0, 0.5, 0.98, 1], 200)] = 0
    schema = infer_schema(open_table(X))
    schema = dataclasses.replace(schema, absent_is_missing=np.isnan(absent))
    found, coarse = bins_of(schema, schema.encode(scipy.sparse.csr_array(X)), budget)
    plain, plainly_coarse = bins_of(schema, schema.encode(np.where(X == 0, absent, X)), budget)
    np.testing.assert_array_equal(found.values, plain.values)
    np.testing.assert_array_equal(coarse, plainly_coarse)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_a_long_table_on_threads_gets_the_codes_of_a_plain_search(form):
    random, n_rows = np.random.default_rng(0), 210_003
    X = np.column_stack([random.normal(size=n_rows), random.poisson([3, 900], (n_rows, 2))])
    X[::11] = np.nan
    source = open_table(form(X)).reading_once()
    schema = infer_schema(source, [2], {1: {3: "three"}}, threads=2)
    table = schema.encode(source, threads=2)
    bins, _ = bins_of(schema, table, 255)
    np.testing.assert_array_equal(
        bins.values, bins_of(schema, table, 255, np.ones(n_rows))[0].values
    )
    codes = assign_bins(bins, table, threads=2)
    for feature, missing in enumerate(bins.missing):
        values = table.column(feature)
        expected = np.searchsorted(bins.of(feature)[:missing], values)
        if feature == 1:
            expected[values == 3] = missing + 1
        np.testing.assert_array_equal(codes.of(feature), expected)


def test_bundles_do_not_depend_on_threads():
    random = np.random.default_rng(0)
    X = random.integers([2, 2, 3, 5, 7, 12, 40, 100], size=(200_001, 8))
    # With this, each stripe has fewer combinations than all of them together.
    X = np.column_stack([X, np.sort(random.integers(6, size=len(X)))])
    schema = infer_schema(open_table(X))
    table = schema.encode(X)
    codes = assign_bins(bins_of(schema, table, 255)[0], table, threads=1)
    candidates = [(feature, commonest_bin(codes, feature)[0]) for feature in range(9)]
    alone, shared = (list(find_bundles(codes, candidates, 256, threads)) for threads in (1, 3))
    assert max(len(bundle.members) for bundle in alone) > 2
    for one, other in zip(alone, shared, strict=True):
        assert (one.members, one.meanings) == (other.members, other.meanings)
        np.testing.assert_array_equal(one.codes, other.codes)
