import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import hornbeam as hb
from hornbeam import credit


def tied_sample(seed, n_rows=600):
    rng = np.random.default_rng(seed)
    risk = rng.integers(0, 25, n_rows) / 25
    return (rng.random(n_rows) < risk).astype(int), risk, rng.integers(0, 4, n_rows)


def index_of(expected, actual):
    expected, actual = np.array(expected) / sum(expected), np.array(actual) / sum(actual)
    return ((actual - expected) * np.log(actual / expected)).sum()


@pytest.mark.parametrize("seed", range(5))
def test_gini_and_ks_match_the_references_under_ties_and_weights(seed):
    y, risk, weights = tied_sample(seed)
    many_y, many = np.repeat(y, weights), np.repeat(risk, weights)
    gap = stats.ks_2samp(many[many_y == 1], many[many_y == 0]).statistic
    for scale in (1, 1e-200, 1e90):
        assert credit.gini(y, risk, weights * scale) == pytest.approx(
            2 * roc_auc_score(many_y, many) - 1
        )
        assert credit.ks(y, risk, weights * scale) == pytest.approx(gap)


def test_gini_has_a_direction_and_ks_has_none():
    y = [0, 0, 1, 1]
    assert (credit.gini(y, [1, 2, 3, 4]), credit.ks(y, [1, 2, 3, 4])) == (1, 1)
    assert (credit.gini(y, [4, 3, 2, 1]), credit.ks(y, [4, 3, 2, 1])) == (-1, 1)
    assert (credit.gini(y, [7] * 4), credit.ks(y, [7] * 4)) == (0, 0)


def test_labels_other_than_zero_and_one_need_the_bad_label():
    y, risk, _ = tied_sample(0)
    wanted = credit.gini(y, risk)
    assert credit.gini(pl.Series(y == 1), pd.Series(risk)) == wanted
    assert credit.gini(1 - y, risk, bad_label=0) == wanted
    for labels, bad in ((np.where(y, "bad", "good"), "bad"), (y + 1, 2), (2 * y - 1, 1)):
        assert credit.gini(labels, risk, bad_label=bad) == wanted
        with pytest.raises(hb.ParameterError, match="bad_label"):
            credit.gini(labels, risk)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 0], [1, 2]), "both good and bad"),
        (([0, 1], [1, 2], [1, 0]), "both good and bad"),
        (([0, 1, 2], [1, 2, 3]), "two labels"),
        (([0, 1, None], [1, 2, 3]), "missing label"),
        (([0, 1], [1, np.nan]), "score contains NaN"),
        (([0, 1], [1, 2, 3]), "score has 3"),
        (([0, 1], [[0.2, 0.8], [0.6, 0.4]]), "one value a row"),
        (([0, 1], [1, 2], [1, -1]), "negative"),
        (([], []), "no rows"),
    ],
)
@pytest.mark.parametrize("measure", [credit.gini, credit.ks])
def test_unusable_outcomes_and_scores_are_refused(measure, arguments, message):
    with pytest.raises(hb.DataError, match=message):
        measure(*arguments)


def test_psi_uses_the_deciles_of_the_expected_sample():
    rng = np.random.default_rng(0)
    expected, actual = rng.normal(size=5000), rng.normal(0.3, 1.2, 3000)
    bands = np.searchsorted(np.sort(expected)[499:-1:500], actual)
    assert credit.psi(expected, actual) == pytest.approx(index_of([1] * 10, np.bincount(bands)))
    assert credit.psi(expected, expected[::-1]) == 0


def test_psi_counts_a_weight_as_repeated_rows():
    (_, old, old_weights), (_, new, new_weights) = tied_sample(1), tied_sample(2)
    weighted = credit.psi(old, new, expected_weight=old_weights, actual_weight=new_weights)
    assert weighted == pytest.approx(credit.psi(old.repeat(old_weights), new.repeat(new_weights)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_psi_gives_codes_and_missing_values_their_own_bands(dtype):
    values = np.array([5, 99.99, 9999999999, np.nan], dtype)
    old, new = [900, 20, 30, 50], [900, 60, 10, 30]
    found = credit.psi(values.repeat(old), values.repeat(new), special_values=[99.99, 9999999999])
    assert found == pytest.approx(index_of(old, new))


def test_psi_of_categories_matches_them_by_value():
    old = pd.Series(["a"] * 6 + ["b"] * 3 + [None])
    new = pd.Series([None] * 2 + ["b"] * 5 + ["a"] * 3, dtype="category")
    assert credit.psi(old, new) == pytest.approx(index_of([6, 3, 1], [3, 5, 2]))
    assert 1 < credit.psi(old, ["a", "b", "new", None]) < np.inf


def test_psi_sees_a_shift_on_either_side_of_a_heavy_tie():
    spread = np.arange(50.0)
    for tie in (-1.0, 100.0):
        old, new = np.append(spread, [tie] * 950), np.append(spread.repeat(10), [tie] * 500)
        assert credit.psi(old, new) == pytest.approx(index_of([5, 95], [50, 50]))
    assert credit.psi([5] * 9, [3] * 9) == credit.psi([5] * 9, [7] * 9) > 10


def test_psi_refuses_an_empty_sample_and_bad_settings():
    with pytest.raises(hb.DataError, match="actual has no rows"):
        credit.psi([1, 2], [])
    with pytest.raises(hb.DataError, match="actual_weight"):
        credit.psi([1, 2], [1, 2], actual_weight=[1])
    with pytest.raises(hb.ParameterError, match="bins"):
        credit.psi([1, 2], [1, 2], bins=1)


def test_calibration_table_matches_a_group_by():
    y, risk, _ = tied_sample(3)
    table = pd.DataFrame(credit.calibration_table(y, risk, bins=5))
    groups = pd.DataFrame({"y": y, "risk": risk}).groupby(pd.cut(risk, [-1, *table.up_to]))
    assert table.share.between(0.15, 0.25).all()
    np.testing.assert_allclose(table[["bad_rate", "predicted"]], groups.mean())
    for row in table.itertuples():
        interval = stats.binomtest(int(row.bads), int(row.weight)).proportion_ci(method="wilson")
        assert (row.bad_rate_low, row.bad_rate_high) == pytest.approx(interval)


def test_scaling_the_weights_does_not_narrow_an_interval():
    y, risk, weights = tied_sample(4)
    plain, scaled = (credit.calibration_table(y, risk, weights * scale) for scale in (1, 1024))
    np.testing.assert_allclose(plain["bad_rate_low"], scaled["bad_rate_low"])
    with pytest.raises(hb.DataError, match="between 0 and 1"):
        credit.calibration_table(y, 600 * risk)


def test_grade_table_with_named_grades_loses_no_row():
    scores, y = [700, 650, 649, 600, 500], [0, 0, 1, 0, 1]
    grades = {"B": 600, "A": 650, "A+": 800}
    table = credit.grade_table(y, scores, [1, 1, 1, 3, 2], grades=grades)
    assert table["grade"].tolist() == ["A+", "A", "B", "(ungraded)"]
    np.testing.assert_allclose(table["bad_rate"], [np.nan, 0, 0.25, 1])
    np.testing.assert_allclose(table["approved_share"], [0, 0.25, 0.75, 1])
    np.testing.assert_allclose(table["approved_bad_rate"], [np.nan, 0, 1 / 6, 3 / 8])
    with pytest.raises(hb.ParameterError, match="of its own"):
        credit.grade_table(y, scores, grades={"A": 600, "B": 600})


def test_a_count_of_grades_gives_equal_shares_and_keeps_ties_together():
    table = credit.grade_table([0, 1] * 50, np.arange(100), grades=4)
    assert table["least_score"].tolist() == [75, 50, 25, -np.inf]
    assert credit.grade_table([0, 1] * 50, [1] * 90 + [2] * 10)["weight"].tolist() == [10, 90]


def test_correction_undoes_undersampling():
    # 10 bads and 990 goods, of which 99 are kept.
    corrected = credit.correct_probabilities([0, 10 / 109, 1], oversampling=10)
    np.testing.assert_allclose(corrected, [0, 0.01, 1])
    with pytest.raises(hb.ParameterError, match="oversampling"):
        credit.correct_probabilities([0.5], 0)
