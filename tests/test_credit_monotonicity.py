import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from forests import SHAPES, random_model
from loans import DIRECTIONS, fit_loans, make_loans

import hornbeam as hb
from hornbeam import credit
from hornbeam.data.hashed import CombinationLookup, Term


def every_distinct_row(model):
    """For each column, its ordinary values in order, and the others."""
    for at, column in enumerate(model.schema.columns):
        if column.kind == "category":
            yield [], [*column.categories, None, "new" if column.has_text == {True} else 77]
        else:
            cuts = model.forest.threshold[model.forest.feature == at]
            near = {0.0, *cuts, *np.nextafter(cuts, np.inf), *np.nextafter(cuts, -np.inf)}
            yield sorted(near - {*column.special_values}), [np.nan, *column.special_values]


def moves_by_brute_force(model):
    """For each ordered column: whether any row at all falls, and whether any rises."""
    values = list(every_distinct_row(model))
    axes = [ordinary + others for ordinary, others in values]
    frame = pd.DataFrame(itertools.product(*axes), columns=model.schema.names)
    margins = model.predict(frame, raw=True).reshape([len(axis) for axis in axes])
    steps = {
        name: np.diff(margins.take(range(len(values[at][0])), axis=at), axis=at)
        for at, name in enumerate(model.schema.names)
        if values[at][0]
    }
    return {name: ((step < 0).any(), (step > 0).any()) for name, step in steps.items()}


@pytest.mark.parametrize("seed", range(60))
def test_the_verdict_on_one_tree_is_exact(seed):
    model = random_model(
        seed, shape=SHAPES[seed % 4], n_rounds=1, n_numbers=2, n_categories=2, derived=False
    )
    checks = credit.check_monotonicity(model)
    for name, (falls, rises) in moves_by_brute_force(model).items():
        check = checks.pop(name)
        assert (check.never_falls, check.never_rises) == (not falls, not rises)
        assert (check.falls_at is not None, check.rises_at is not None) == (falls, rises)
    assert not checks


@pytest.mark.parametrize("seed", range(40))
def test_proofs_and_examples_on_a_forest_are_true(seed):
    model = random_model(seed, n_rounds=5, max_leaves=4, n_numbers=2, n_categories=2, decimals=0)
    checks = credit.check_monotonicity(model)
    for name, (falls, rises) in moves_by_brute_force(model).items():
        check = checks[name]
        assert not (check.never_falls if falls else check.falls_at)
        assert not (check.never_rises if rises else check.rises_at)


@pytest.mark.parametrize("grow_policy", ["leafwise", "depthwise", "symmetric"])
def test_constraints_are_proved_though_the_codes_run_against_them(grow_policy):
    X, y, _ = make_loans(5000)
    limits = {"max_leaves": 31} if grow_policy == "leafwise" else {"max_leaves": None}
    checks = credit.check_monotonicity(fit_loans(X, y, grow_policy=grow_policy, **limits))
    assert {name: check.constraint for name, check in checks.items()} == DIRECTIONS
    for check in checks.values():
        assert check.constraint_proved
        assert check.shape == {1: "increasing", -1: "decreasing"}[check.constraint]


def test_a_dip_too_narrow_for_any_grid_is_found():
    x = np.repeat([0, 500.01, 500.02, 500.03, 1000], 30)
    X = pd.DataFrame({"x": x, "unused": 1.0})
    model = hb.train(hb.Dataset(X, np.repeat([0, 5, 4, 6, 9], 30)), n_estimators=30)
    claimed = dataclasses.replace(model, parameters={"monotone_constraints": [["x", 1]]})
    checks = credit.check_monotonicity(claimed)
    assert (checks["x"].shape, checks["unused"].shape) == ("both ways", "flat")
    assert not checks["x"].constraint_proved
    assert float(checks["x"].falls_at) == pytest.approx(500.015, abs=0.006)


def test_nothing_is_proved_of_a_column_that_also_acts_through_a_derived_feature():
    x = np.arange(100.0)
    fitted = hb.train(hb.Dataset(np.column_stack([0 * x, x / 100]), x), n_estimators=3)
    # The second column becomes a feature that falls when the first passes 5.
    falling = CombinationLookup((Term(0, np.array([1]), 5.0),), "flag", np.array([1]), x[:1], 1.0)
    schema = dataclasses.replace(
        fitted.schema, columns=fitted.schema.columns[:1], derived=(falling,)
    )
    model = dataclasses.replace(fitted, schema=schema)
    assert model.predict([[6.0]]) < model.predict([[4.0]])
    assert credit.check_monotonicity(model)[0].shape == "undecided"


def test_several_outputs_are_refused():
    with pytest.raises(hb.ParameterError, match="one output"):
        credit.check_monotonicity(random_model(0, n_outputs=3))
