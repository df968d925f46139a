"""The checks at the top of the report: rules of thumb that say where to look first."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hornbeam.credit.report.profiles import Profile
from hornbeam.credit.report.samples import Performance

SHIFTED_PSI = 0.1
_GINI_LOSS = 0.1
_MOST_NAMED = 8


class Finding(NamedTuple):
    passed: bool
    topic: str
    text: str


def findings(results: Sequence[Performance], profiles: Sequence[Profile]) -> Iterator[Finding]:
    development, *later = results
    if not later:
        yield Finding(False, "Samples", "Only the development sample was given.")
    for result in later:
        yield _ranking(development, result)
    for result in results:
        yield _calibration(result)
    for at, result in enumerate(later):
        shifted = [profile for profile in profiles if profile.psi[at] >= SHIFTED_PSI]
        yield Finding(
            result.psi < SHIFTED_PSI and not shifted,
            "Stability",
            f"{result.sample.title}: the score's PSI is {result.psi:.3f}. "
            f"Columns at {SHIFTED_PSI} or more: {_names(shifted)}.",
        )
    verdicts = [
        (profile, check.constraint_proved)
        for profile in profiles
        if (check := profile.monotonicity) and check.constraint
    ]
    if failed := [profile for profile, proved in verdicts if not proved]:
        yield Finding(False, "Monotonicity", f"The constraint is not proved for {_names(failed)}.")
    elif verdicts:
        text = f"Constraints proved for every possible row: {len(verdicts)} of {len(verdicts)}."
        yield Finding(True, "Monotonicity", text)


def _ranking(development: Performance, result: Performance) -> Finding:
    for each in (result, development):
        if math.isnan(each.gini):
            text = f"{each.sample.title}: there is only one outcome, so there is no Gini."
            return Finding(False, "Ranking", text)
    return Finding(
        result.gini > max(0, (1 - _GINI_LOSS) * development.gini),
        "Ranking",
        f"{result.sample.title}: Gini is {result.gini:.3f}, against {development.gini:.3f} in "
        f"development. The limit is a loss of {_GINI_LOSS:.0%} of it.",
    )


def _calibration(result: Performance) -> Finding:
    rates = result.overall
    return Finding(
        rates["bad_rate_low"] <= rates["predicted"] <= rates["bad_rate_high"],
        "Calibration",
        f"{result.sample.title}: {rates['predicted']:.2%} predicted and {rates['bad_rate']:.2%} "
        f"observed (95% interval {rates['bad_rate_low']:.2%} to {rates['bad_rate_high']:.2%}).",
    )


def _names(profiles: Sequence[Profile]) -> str:
    more = f" and {len(profiles) - _MOST_NAMED} more" if len(profiles) > _MOST_NAMED else ""
    return (", ".join(str(each.column.name) for each in profiles[:_MOST_NAMED]) or "none") + more
