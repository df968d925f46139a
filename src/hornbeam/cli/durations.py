"""Parses durations and times of day, as pandas, Python, spreadsheets and ISO 8601 write them."""

import re
from collections.abc import Sequence

import numpy as np

from hornbeam.runtime.arrays import Array

DURATION_SHAPE = r"^(-?\d+ days?,? \+?\d+:\d\d.*|-?\d+:\d\d:\d\d(\.\d+)?|-?P(\d+D)?T[\d.HMS]+)$"
_SECONDS = r"(?P<seconds>\d{1,12})(?:[.,](?P<fraction>\d{1,9}))?"
_PATTERNS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<days>-?\d{1,6}) days?",
        rf"(?:(?P<days>-?\d{{1,6}}) days?,? \+?|(?P<sign>-))?"
        rf"(?P<hours>\d{{1,7}}):(?P<minutes>[0-5]\d):(?=[0-5]\d\b){_SECONDS}",
        r"(?P<hours>[01]?\d|2[0-3]):(?P<minutes>[0-5]\d)",
        rf"(?P<hours>0?[1-9]|1[0-2]):(?P<minutes>[0-5]\d)(?::{_SECONDS})? ?(?P<half>[AaPp])[Mm]",
        rf"(?P<sign>-)?P(?=.)(?:(?P<days>-?\d{{1,6}})D)?"
        rf"(?:T(?=\d)(?:(?P<hours>\d{{1,7}})H)?(?:(?P<minutes>\d{{1,9}})M)?(?:{_SECONDS}S)?)?",
    )
]


def parse_nanoseconds(text: str) -> int | None:
    """None if ``text`` is not a duration, or exceeds 64 bits."""
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS)), None)
    if match is None:
        return None
    fields = match.groupdict("")
    days, hours, minutes, seconds = (
        int(fields.get(name) or 0) for name in ("days", "hours", "minutes", "seconds")
    )
    if half := fields.get("half"):
        hours = hours % 12 + 12 * (half in "Pp")
    total = (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**9
    total += int(fields.get("fraction", "").ljust(9, "0"))
    if abs(total) >= 2**63:
        return None
    return -total if fields.get("sign") else total


def parse_durations(texts: Sequence[str]) -> Array | None:
    """Return ``timedelta64[ns]`` values, or None if some text is not a duration."""
    values = []
    for text in texts:
        if (value := parse_nanoseconds(text)) is None:
            return None
        values.append(value)
    return np.array(values, np.int64).view("m8[ns]")
