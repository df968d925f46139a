"""Seeded random models that no fit would grow, and frames that probe their splits."""

import dataclasses

import numpy as np
import pandas as pd

from hornbeam import Model
from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.derived import CategoryLookup, category_keys
from hornbeam.data.schema import Schema
from hornbeam.model.forest import LEAF, Forest
from hornbeam.runtime.arrays import starts_of

SHAPES = ("leafwise", "depthwise", "symmetric", "chain")
SPECIAL_VALUES = {-999: "no record", 0.5: "refused"}


def random_schema(rng, n_numbers=4, n_categories=7, plain=False, derived=True, city="Köln"):
    """Columns x0, x1, ... and, unless ``plain``, one with special values and two categories."""
    columns = [Column(f"x{at}") for at in range(n_numbers)]
    if plain:
        return Schema(tuple(columns), True)
    columns += [
        Column("score", "number", (), tuple(SPECIAL_VALUES), tuple(SPECIAL_VALUES.values())),
        Column("city", "category", tuple(f"{city} {code:06}" for code in range(n_categories))),
        Column("grade", "category", (1, 2, 5, 9)),
    ]
    city_at, grade_at = n_numbers + 1, n_numbers + 2
    sources = [(city_at,), (city_at, grade_at)] if derived else []
    return Schema(tuple(columns), True, tuple(_lookup(rng, columns, each) for each in sources))


def _lookup(rng, columns, positions):
    choices = [[np.nan, *range(len(columns[at].categories))] for at in positions]
    keys = np.unique(category_keys([rng.choice(each, 3 * len(choices[0])) for each in choices]))
    return CategoryLookup(positions, "mean target", keys, rng.normal(size=len(keys)), 0.25)


def _random_test(rng, schema, decimals):
    """Feature, threshold, missing_left and exceptions."""
    feature, missing_left = int(rng.integers(schema.n_features)), bool(rng.integers(2))
    column = schema.columns[feature] if feature < len(schema.columns) else Column("derived")
    if column.kind == "category":
        codes = np.arange(UNSEEN, len(column.categories))
        return feature, -np.inf, missing_left, codes[rng.random(len(codes)) < rng.random()]
    threshold = np.inf if rng.random() < 0.03 else round(rng.normal(), decimals)
    special = np.sort(column.encoded_special_values)
    return feature, threshold, missing_left, special[rng.random(len(special)) < 0.5]


def _random_tree(rng, schema, shape, max_leaves, max_depth, decimals):
    """Each node as [test or None, left, cover, depth]; its right child follows its left."""
    level_tests = [_random_test(rng, schema, decimals) for _ in range(max_depth)]
    nodes, open_nodes = [[None, LEAF, 1000.0, 0]], [0]
    while open_nodes and len(nodes) < 2 * max_leaves - 1:
        pick = {"leafwise": rng.integers(len(open_nodes)), "chain": -1}.get(shape, 0)
        node = nodes[open_nodes.pop(pick)]
        _, _, cover, depth = node
        # A symmetric tree's node may skip its level's test and take a later one.
        while shape in ("symmetric", "depthwise") and depth and rng.random() < 0.1:
            depth += 1
        if depth >= max_depth:
            continue
        test = level_tests[depth] if shape == "symmetric" else _random_test(rng, schema, decimals)
        share = rng.uniform(0.1, 0.9)
        node[:2] = test, len(nodes)
        open_nodes += rng.permutation([len(nodes), len(nodes) + 1]).tolist()
        nodes += [[None, LEAF, cover * part, depth + 1] for part in (share, 1 - share)]
    return nodes


def random_model(
    seed,
    *,
    shape="leafwise",
    n_rounds=6,
    max_leaves=12,
    max_depth=None,
    n_outputs=1,
    vector_leaves=False,
    link=None,
    decimals=1,
    **schema_options,
):
    """A valid `Model`. ``shape`` is one of `SHAPES`; a chain is ``max_leaves - 1`` deep.

    Thresholds are rounded to ``decimals``. ``schema_options`` go to `random_schema`.
    """
    rng = np.random.default_rng(seed)
    schema = random_schema(rng, **schema_options)
    if max_depth is None:
        max_depth = (max_leaves - 1).bit_length() if shape in SHAPES[1:3] else min(max_leaves, 300)
    per_round = 1 if vector_leaves else n_outputs
    trees = [
        _random_tree(rng, schema, shape, max_leaves, max_depth, decimals)
        for _ in range(n_rounds * per_round)
    ]
    nodes = [node for tree in trees for node in tree]
    tests = [node[0] or (LEAF, 0.0, False, []) for node in nodes]
    left = np.array([node[1] for node in nodes], int)
    forest = Forest(
        base_margin=rng.normal(size=n_outputs),
        tree_start=starts_of([len(tree) for tree in trees]),
        tree_output=np.arange(len(trees)) % per_round,
        feature=[test[0] for test in tests],
        threshold=[test[1] for test in tests],
        missing_left=[test[2] for test in tests],
        left=left,
        right=np.where(left == LEAF, LEAF, left + 1),
        gain=np.where(left == LEAF, 0, rng.exponential(size=len(nodes))),
        cover=[node[2] for node in nodes],
        value=rng.normal(scale=0.3, size=(len(nodes), n_outputs // per_round)),
        exception_start=starts_of([len(test[3]) for test in tests]),
        exceptions=np.concatenate([[], *(test[3] for test in tests)]),
        trees_per_round=per_round,
    )
    forest.validate(schema.n_features)
    link = link or ("softmax" if n_outputs > 1 else "identity")
    objective, classes = {
        "identity": ("squared_error", None),
        "logit": ("logistic", (0, 1)),
        "softmax": ("softmax", tuple(range(n_outputs))),
        "log": ("poisson", None),
        "sorted": ("quantile", None),
    }[link]
    return Model(schema, forest, objective, link, classes)


def numeric_model(seed, **options):
    """A model with every kind of column, whose categories are all integers."""
    model = random_model(seed, **options)
    columns = [
        dataclasses.replace(column, categories=tuple(range(len(column.categories))))
        for column in model.schema.columns
    ]
    schema = dataclasses.replace(model.schema, columns=tuple(columns))
    return dataclasses.replace(model, schema=schema)


def random_frame(model, n_rows, seed=0):
    """A frame with values on and beside thresholds, NaN, infinities and unseen categories."""
    rng = np.random.default_rng(seed)
    forest, frame = model.forest, {}
    for at, column in enumerate(model.schema.columns):
        if column.kind == "category":
            unseen = "elsewhere" if isinstance(column.categories[0], str) else 77
            values = np.array(column.categories, object)
            awkward = [np.array([unseen, None], object)]
            values = rng.choice(values, n_rows)
        else:
            cuts = np.append(forest.threshold[forest.feature == at], 0)
            edges = [np.nan, np.nan, np.inf, -np.inf, 0.0, -0.0, *column.special_values]
            awkward = [np.nextafter(cuts, np.inf), cuts, edges]
            values = rng.normal(size=n_rows)
        for choices in awkward:
            values = np.where(rng.random(n_rows) < 0.15, rng.choice(choices, n_rows), values)
        frame[column.name] = values
    return pd.DataFrame(frame)
