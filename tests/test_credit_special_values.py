import lightgbm
import numpy as np
import pandas as pd
import pytest
from loans import CODES, DIRECTIONS, fit_loans, make_loans

import hornbeam as hb
from hornbeam import credit

CLEAN = 'column,code,label\nGröße,99.99,"none, or closed"\nid,9007199254740993,NA\nid,-7,\n'
WANTED = {"Größe": {99.99: "none, or closed"}, "id": {9007199254740993: "NA", -7: "-7"}}
SEMICOLONS = CLEAN.replace(",", ";").replace('"none; or closed"', "none, or closed")


def read(tmp_path, text, saved_as="utf-8", **options):
    (tmp_path / "codes.csv").write_bytes(text.encode(saved_as))
    return credit.read_special_values(tmp_path / "codes.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Bureau codes, by column\n;;\n" + SEMICOLONS.replace("\nid", "\n\n;;\nid"),
        CLEAN.replace("column,code,label", '"Variable name", Special_Value, Meaning'),
        CLEAN.replace("\n", ",\n").replace("-7", "\N{MINUS SIGN}7.0"),
        'label,by,code,column\n"none, or closed",x,99.99,Größe\nNA,,9007199254740993,id\n,,-7,id',
    ],
)
def test_a_mapping_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == WANTED


def test_options_settle_what_is_ambiguous(tmp_path):
    text = SEMICOLONS.replace("99.99", "99,99").replace("9007199254740993", "9.007.199.254.740.993")
    with pytest.raises(hb.DataError, match=r"codes.csv: line 2 .* '99,99'.*decimal=','"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=",") == WANTED
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(hb.DataError, match="encoding="):
            read(tmp_path, CLEAN, encoding)
        assert read(tmp_path, CLEAN, encoding, encoding=encoding) == WANTED
    assert read(tmp_path, "column,code\na,9.999") == {"a": {9.999: "9.999"}}
    assert read(tmp_path, 'column,code\na,"9,999"', decimal=".") == {"a": {9999: "9999"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("a,999,none\n", "no header"),
        ("column,code\n", "no codes"),
        ("column,code,value\na,1,2", "more than one heading"),
        ("column;code\na;9.999", "line 2 .* ambiguous"),
        ("column,code\na,1E+10", "line 2 .* rounded"),
        ("column,code\na,nan", "line 2 .* not a number"),
        ("column,code\n\n,7", "line 3 needs both"),
        ("column,code,label\na,99,99,none", "line 2 has more cells"),
        ('column,code,label\na,7,"open\nb,8,lost', "unexpected end"),
        ("column,code,label\na,7,x\na,7.0,y", "line 3 .* earlier line"),
    ],
)
def test_a_mapping_that_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(hb.DataError, match=message):
        read(tmp_path, text)


def test_a_dict_gets_the_same_form_as_a_file():
    found = credit.read_special_values({"a": [-7], "b": {99.99: "none"}})
    assert found == {"a": {-7: "-7"}, "b": {99.99: "none"}}
    with pytest.raises(hb.ParameterError, match="special_values"):
        credit.read_special_values({"a": ["seven"]})


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_suggestions_find_the_bureau_codes_as_they_are_written(dtype):
    X = make_loans(5000)[0].drop(columns="housing").round({"utilisation": 3})
    X["utilisation"] = X["utilisation"].astype(float).round(3)
    found = credit.suggest_special_values(X.astype(dtype))
    assert found == {column: sorted(codes) for column, codes in CODES.items()}


def test_suggestions_tell_codes_from_ordinary_values():
    rng, n_rows = np.random.default_rng(0), 20_000
    ordinary = pd.DataFrame(
        {
            "skewed": rng.lognormal(5, 2, n_rows).round(),
            "signed": rng.integers(-3, 4, n_rows),
            "percent": rng.integers(0, 101, n_rows),
            "flag": rng.random(n_rows) < 0.1,
            "empty": np.nan,
            "constant": 999,
            "text": "999",
        }
    )
    assert credit.suggest_special_values(ordinary) == {}
    coded = pd.DataFrame({"late": rng.poisson(1, n_rows), "inside": rng.integers(0, 5000, n_rows)})
    coded["change"] = rng.normal(size=n_rows)
    coded.iloc[:3], coded.iloc[3:100] = (96, 999, -5000), (98, 999, -5000)
    assert credit.suggest_special_values(coded) == {
        "late": [96, 98],
        "inside": [999],
        "change": [-5000],
    }


def test_a_monotone_model_recovers_each_codes_rate_and_matches_lightgbm_with_flags():
    (X, y, _), (X_new, y_new, truth) = make_loans(40_000), make_loans(40_000, seed=1)
    predicted = fit_loans(X, y, n_estimators=120).predict(X_new)
    for column, codes in CODES.items():
        for code in codes:
            rows = X_new[column] == code
            rate = truth[rows].mean()
            error = np.sqrt(rate * (1 - rate) / rows.sum())
            assert predicted[rows].mean() == pytest.approx(rate, abs=3 * error)

    def flagged(table):
        flags = {f"{c}{code}": table[c] == code for c, codes in CODES.items() for code in codes}
        for column, codes in CODES.items():
            for code in codes:
                table = table.assign(**{column: table[column].mask(table[column] == code)})
        return table.assign(**flags).astype({"housing": "category"})

    constraints = [DIRECTIONS.get(column, 0) for column in flagged(X)]
    settings = {"objective": "binary", "num_leaves": 8, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(
        settings | {"monotone_constraints": constraints}, lightgbm.Dataset(flagged(X), y), 120
    )
    peer = credit.gini(y_new, booster.predict(flagged(X_new)))
    assert credit.gini(y_new, predicted) > peer - 0.005
