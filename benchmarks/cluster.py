"""Training time on a Dask cluster beside `xgboost.dask`, and what travels for each tree.

    python benchmarks/cluster.py [--only 1000000x20] [--workers 2] [--threads 1] [--turns 2]
    python benchmarks/cluster.py --traffic --only 200000x50 --workers 4

Both libraries get the same partitions, already on the workers: 100 rounds, 255 bins, binning
included. Times are the best of the turns. Traffic is what the first worker sends.
"""

import argparse
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from tables import split

import hornbeam.dask

CASES = ["1000000x20-binary", "1000000x50", "4000000x20"]
SHAPES = {
    "depth 6": {"grow_policy": "depthwise", "max_depth": 6},
    "31 leaves": {"max_leaves": 31},
}


def ours(client, X, y, task, shape, rounds):
    objective = "logistic" if task == "binary" else "squared_error"
    return hornbeam.dask.train(
        client, X, y, objective=objective, n_estimators=rounds, verbose=False, **shape
    ).predict


def theirs(client, X, y, task, shape, rounds):
    import xgboost.collective
    import xgboost.dask

    settings = {"eta": 0.1, "max_depth": 0, "grow_policy": "lossguide"} | shape
    settings["objective"] = "binary:logistic" if task == "binary" else "reg:squarederror"
    rows = xgboost.dask.DaskQuantileDMatrix(client, X, y)
    tracker = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    result = xgboost.dask.train(client, settings, rows, rounds, coll_cfg=tracker)
    return result["booster"].inplace_predict


def spread(client, array):
    """Four partitions for each worker."""
    workers = sorted(client.nthreads()) * 4
    chunks = [
        da.from_delayed(client.scatter(part, workers=[worker], hash=False), part.shape, part.dtype)
        for part, worker in zip(np.array_split(array, len(workers)), workers, strict=True)
    ]
    wait(whole := da.concatenate(chunks).persist())
    return whole


def race(client, train, test, shape, turns):
    rows = spread(client, train.X), spread(client, train.y), train.task
    few = [spread(client, each[:20_000]) for each in (train.X, train.y)]
    seconds, losses = {ours: [], theirs: []}, {}
    for library in seconds:  # importing and compiling are reported by resources.py
        library(client, *few, train.task, shape, 2)
    for library in [ours, theirs] * turns:
        start = time.perf_counter()
        predict = library(client, *rows, shape, 100)
        seconds[library].append(time.perf_counter() - start)
        losses[library] = test.loss(predict(test.X))
    first, second = map(min, seconds.values())
    loss = losses[ours] / losses[theirs]
    return f"{first:.2f} | {second:.2f} | {second / first:.2f} | {loss:.3f}"


def traffic(client, train, test, shape, turns):
    """The difference between a long fit and a short one leaves out the start."""
    rows, counts = (spread(client, train.X), spread(client, train.y), train.task), []
    for rounds in (1, 1, 51):
        start = time.perf_counter()
        ours(client, *rows, shape, rounds)
        counts.append(client.get_events("hornbeam")[-1][1] | {"time": time.perf_counter() - start})
    _, short, long = counts
    calls, messages, sent, seconds = (
        (long[name] - short[name]) / 50 for name in ("calls", "messages", "bytes", "time")
    )
    cells = f"{calls:.1f} | {messages:.1f} | {sent / 1e6:.2f} | {seconds * 1e3:.1f}"
    return f"{cells} | {(short['bytes'] - sent) / 1e6:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=CASES)
    parser.add_argument("--growth", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--traffic", action="store_true")
    options = parser.parse_args()

    measure, columns = race, "Hornbeam | xgboost.dask | × | Loss ÷ XGBoost's"
    if options.traffic:
        measure, columns = traffic, "Round trips | Messages | MB | ms | MB at the start"
    print(f"| Table | Growth | {columns} |\n" + "|---" * (columns.count("|") + 3) + "|")
    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=options.threads,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
    )
    with cluster, Client(cluster) as client:
        for name in options.only:
            train, test = split(None, name, 0)
            for growth in options.growth:
                cells = measure(client, train, test, SHAPES[growth], options.turns)
                print(f"| {name} | {growth} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
