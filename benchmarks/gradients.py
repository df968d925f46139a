"""Nanoseconds a row to compute each loss's gradients on one thread, beside a peer.

    python benchmarks/gradients.py

Neither peer exposes that step, so its time is that of a round with one stump on one column, less
the same round under squared error. That favours the peer.
"""

import timeit

import lightgbm
import numpy as np
import xgboost

from hornbeam.objectives.base import Target
from hornbeam.objectives.registry import make_objective
from hornbeam.params import parse_params
from hornbeam.runtime.team import Team

ROWS = 60_000
RANDOM = np.random.default_rng(0)
COLUMN = RANDOM.integers(2, size=(ROWS, 1)).astype(float)
MARGINS = RANDOM.normal(size=ROWS)
COUNTS = RANDOM.poisson(0.6, ROWS).clip(0, 4).astype(float)
TIMES, EVENTS = RANDOM.lognormal(size=ROWS), RANDOM.random(ROWS) < 0.7


def ours(name, *columns, query_size=ROWS):
    objective = make_objective(parse_params({"objective": name}), len(columns), None)
    target = Target(np.array(columns, float), groups=np.arange(ROWS) // query_size)
    return objective.bind(target, MARGINS[None], np.empty((1, ROWS, 2)), Team(1))


def lightgbm_round(name, y, query_size=ROWS):
    sizes = [query_size] * (ROWS // query_size)
    data = lightgbm.Dataset(COLUMN, y, group=sizes, init_score=MARGINS)
    settings = {"objective": name, "num_leaves": 2, "num_threads": 1, "verbose": -1}
    return lightgbm.Booster(settings, data).update


def xgboost_round(name, **labels):
    data = xgboost.DMatrix(COLUMN, base_margin=MARGINS, **labels)
    booster = xgboost.Booster({"objective": name, "max_depth": 1, "nthread": 1}, [data])
    return lambda: booster.update(data, booster.num_boosted_rounds())


def cases():
    plain = lightgbm_round("l2", COUNTS)
    yield "logistic", ours("logistic", EVENTS), "LightGBM", lightgbm_round("binary", EVENTS), plain
    for name, y in {"poisson": COUNTS, "gamma": TIMES, "tweedie": COUNTS}.items():
        yield name, ours(name, y), "LightGBM", lightgbm_round(name, y), plain
    for size in (5, 20, 120, 1000):
        own = ours("lambdarank", COUNTS, query_size=size)
        peer = lightgbm_round("lambdarank", COUNTS, size)
        yield f"lambdarank, {size} rows a query", own, "LightGBM", peer, plain
    plain = xgboost_round("reg:squarederror", label=COUNTS)
    for size in (20, 120, 1000):
        peer = xgboost_round("rank:pairwise", label=COUNTS, qid=np.arange(ROWS) // size)
        own = ours("pairwise", COUNTS, query_size=size)
        yield f"pairwise, {size} rows a query", own, "XGBoost", peer, plain
    peer = xgboost_round("survival:cox", label=np.where(EVENTS, TIMES, -TIMES))
    yield "cox", ours("cox", TIMES, EVENTS), "XGBoost", peer, plain
    bounds = {"label_lower_bound": TIMES, "label_upper_bound": np.where(EVENTS, TIMES, np.inf)}
    peer = xgboost_round("survival:aft", **bounds)
    yield "aft", ours("aft", TIMES, EVENTS), "XGBoost", peer, plain


def main():
    print("| Loss | Hornbeam | Peer | Its time | Ratio |\n|---|---|---|---|---|")
    for name, own, peer_name, peer, plain in cases():
        turns = [[timeit.timeit(step, number=1) for step in (own, peer, plain)] for _ in range(7)]
        own_time, round_time, plain_time = np.min(turns, axis=0) / ROWS * 1e9
        peer_time = round_time - plain_time
        ratio = peer_time / own_time
        print(f"| {name} | {own_time:.1f} | {peer_name} | {peer_time:.1f} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
