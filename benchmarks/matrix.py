"""Training time on the same work, beside XGBoost, LightGBM, CatBoost, scikit-learn and bonsai.

    python benchmarks/matrix.py DATA_FOLDER [--only adult Inputs] [--results FILE] [--chart FILE]

cases.py lists the cases, and libraries.py the work. Compiling is left out: resources.py reports
it. Short cases get up to three turns, each on a new split; times are the best of the turns, and
losses their mean. A peer that takes 1.4 times as long as the fastest so far is stopped.
"""

import argparse
import contextlib
import importlib
import json
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import report
import tables
from cases import CASES
from contests import BONSAI, OURS

STOPPED_AT, RACES_AGAIN_WITHIN = 1.4, 1.25
# An exception cannot leave these: XGBoost's C code calls the first two, and would crash.
UNSTOPPABLE = "_next_wrapper", "_reset_wrapper", "_log_callback", "__del__"


class TooSlow(KeyboardInterrupt):
    """Every peer lets this kind of exception through."""


@contextlib.contextmanager
def time_limit(seconds):
    def stop(_, frame):
        if not any(each.f_code.co_name in UNSTOPPABLE for each, _ in traceback.walk_stack(frame)):
            raise TooSlow
        signal.setitimer(signal.ITIMER_REAL, 0.002)

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except KeyboardInterrupt:  # CatBoost raises one of its own in place of ours
        if not seconds or signal.getitimer(signal.ITIMER_REAL)[0]:
            raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def take_turn(entrants, seconds):
    """Lowers each entrant's time in ``seconds``, which is infinite for a stopped one."""
    losses, judged = {}, list(entrants)[:2]
    for name, entrant in entrants.items():
        fastest = min(report.peers(seconds).values(), default=0)
        contends = seconds.get(name, 0) < RACES_AGAIN_WITHIN * fastest
        if name in judged:
            taken, loss = entrant()
            losses[name] = loss()
        elif name == BONSAI or contends:
            taken = np.inf
            with time_limit(0 if name == BONSAI else STOPPED_AT * fastest):
                taken, _ = entrant()
        else:
            continue
        seconds[name] = min(taken, seconds.get(name, np.inf))
    return losses


def run_case(case, options, scratch, earlier):
    """With ``earlier`` results, only Hornbeam runs."""
    seconds, losses, turns = {}, [], earlier["turns"] if earlier else 1
    while len(losses) < turns:
        arguments = *tables.split(options.data, case.table, len(losses)), options.threads, scratch
        if not losses:
            case.warm_up(*arguments)
        entrants = case.entrants(*arguments)
        losses.append(take_turn({OURS: entrants[OURS]} if earlier else entrants, seconds))
        if len(losses) == 1 and not earlier:
            fastest = min(report.peers(seconds).values())
            turns = 3 if fastest < 0.2 else 2 if fastest < 0.6 else 1
    loss = {name: np.mean([each[name] for each in losses]) for name in losses[0]}
    if earlier:
        seconds, loss = earlier["seconds"] | seconds, earlier["loss"] | loss
    return {"shape": arguments[0].X.shape, "turns": turns, "seconds": seconds, "loss": loss}


def read_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("data", type=Path)
    add("--only", nargs="*", default=[""], help="parts of the names of cases or families")
    add("--threads", type=int, default=2)
    add("--results", type=Path, help="a JSON file to add the results to; all of it is reported")
    add("--against", type=Path, help="to profile: run only Hornbeam, against these saved results")
    add("--compile", action="store_true", help="only compile what the cases need")
    add("--chart", type=Path, help="an SVG file to draw the results in")
    options = parser.parse_args()
    if options.against and (options.results or options.chart):
        parser.error("results that are kept must have the peers in the same run")
    return options


def main():
    options = read_options()
    kept = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if kept else {}
    earlier = options.against and json.loads(options.against.read_text())
    for module in ("lightgbm", "xgboost", "catboost", "sklearn.ensemble", "bonsai"):
        importlib.import_module(module)  # so that no fit is charged for it
    with tempfile.TemporaryDirectory() as scratch:
        for name, (family, case) in CASES.items():
            if not any(part in f"{family}: {name}." for part in options.only):
                continue
            if options.compile:
                parts = tables.split(options.data, case.table, 0)
                case.warm_up(*parts, options.threads, Path(scratch))
                continue
            result = run_case(case, options, Path(scratch), earlier and earlier[name])
            results[name] = {"family": family} | result
            print(report.line(name, results[name]), file=sys.stderr, flush=True)
            if options.results:
                options.results.write_text(json.dumps(results))
    results = {name: results[name] for name in CASES if name in results}
    if results:
        print(report.table(results), report.summary(results), sep="\n\n")
    if options.chart:
        options.chart.write_text(report.chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
