"""Dates, times of day and durations as NumPy times: from ISO 8601 text, and back."""

import datetime
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.runtime.arrays import Array

TIME_KINDS = ("datetime", "duration")
NANOSECONDS_PER_SECOND = 10**9

_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,9})?)?"
_ZONE = r"(?:Z| UTC|[-+](?:0\d|1[0-4])(?::?[0-5]\d)?)"
# A month needs a recent year, since many product codes have the same shape.
_DATE = rf"\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK}{_ZONE}?)?|(?:19|2[01])\d\d-\d\d"
_PATTERNS = {"datetime": re.compile(_DATE, re.ASCII), "duration": re.compile(_CLOCK, re.ASCII)}
# As `format_times`, Python and pandas write a duration.
_DURATION = re.compile(
    r"(?:(-?\d{1,7}) days?,? \+?|(-))?(\d{1,9}):([0-5]\d):([0-5]\d)(?:\.(\d{1,9}))?", re.ASCII
)
_DATE_LENGTH = len("2021-01-01")
_MICROSECOND_LENGTH = len("2021-01-01T00:00:00.000000")
_EPOCH = np.datetime64(0, "s")
_EPOCH_DAY = "1970-01-01T"
_LOCAL_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _LOCAL_EPOCH.replace(tzinfo=datetime.UTC)


def get_time_kind(times: Array) -> Any:
    return "datetime" if times.dtype.kind == "M" else "duration"


def split_seconds(times: Array) -> tuple[Array, Array]:
    """Whole seconds, rounded down, and the remaining nanoseconds."""
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.view(np.int64), (times - seconds).astype("m8[ns]").view(np.int64)


def _get_offset_minutes(zone: str) -> int:
    digits = zone[1:].replace(":", "").ljust(4, "0")
    return int(zone[0] + "1") * (60 * int(digits[:2]) + int(digits[2:])) if zone else 0


def _parse_local_datetimes(texts: list[str]) -> Array:
    """NaT for a day that is not in the calendar."""
    needs_nanoseconds = max(map(len, texts)) > _MICROSECOND_LENGTH
    unit = "ns" if needs_nanoseconds and min(texts) > "1678" and max(texts) < "2262" else "us"
    try:
        return np.array(texts, f"M8[{unit}]")
    except ValueError:
        if (middle := len(texts) // 2) == 0:
            return np.full(1, "NaT", "M8[us]")
        halves = texts[:middle], texts[middle:]
        return np.concatenate([_parse_local_datetimes(half) for half in halves])


def _parse_datetimes(texts: list[str]) -> Array:
    """``texts`` match `_DATE`. NumPy warns about zones, so they are applied here."""
    joined = "".join(texts)
    if ":" not in joined or not (
        "Z" in joined or "U" in joined or "+" in joined or joined.count("-") != 2 * len(texts)
    ):
        return _parse_local_datetimes(texts)
    array = np.strings.rstrip(np.array(texts, "S"), b" UTCZ")
    signs = np.maximum(np.strings.find(array, b"+"), np.strings.find(array, b"-", _DATE_LENGTH))
    ends = np.where(signs < 0, np.strings.str_len(array), signs)
    zone_texts = np.strings.slice(array, ends, array.itemsize).astype("S8")
    zones, zone_indexes = np.unique(zone_texts.view(np.uint64), return_inverse=True)
    minutes = np.array([_get_offset_minutes(zone.decode()) for zone in zones.view("S8").tolist()])
    local = _parse_local_datetimes(list(map(bytes.decode, np.strings.slice(array, ends).tolist())))
    return local - minutes.astype("m8[m]")[zone_indexes]


def _parse_duration(text: str) -> np.timedelta64:
    if (match := _DURATION.fullmatch(text)) is None:
        return np.timedelta64("NaT", "us")
    days, sign, hours, minutes, seconds, fraction = match.groups("")
    total = int(days or 0) * 86_400 + int(hours) * 3600 + int(minutes) * 60 + int(seconds)
    total = (total * NANOSECONDS_PER_SECOND + int(fraction.ljust(9, "0"))) * (-1 if sign else 1)
    if total % 1000 and abs(total) < 2**63:
        return np.timedelta64(total, "ns")
    return np.timedelta64(total // 1000, "us")


def detect_time_kind(text: str) -> str | None:
    """The kind of time that ``text`` has the form of, if any."""
    if _PATTERNS["datetime"].fullmatch(text):
        return "datetime"
    return (
        "duration" if _PATTERNS["duration"].fullmatch(text) or _DURATION.fullmatch(text) else None
    )


def parse_seconds(text: str, kind: str) -> float | None:
    """One time in seconds, as `parse_times` reads it. None where only that function applies."""
    if not _PATTERNS[kind].fullmatch(text) or len(text.partition(".")[2]) > 6:
        return None
    try:
        time = datetime.datetime.fromisoformat(text if kind == "datetime" else _EPOCH_DAY + text)
    except ValueError:
        return None
    elapsed = time - (_LOCAL_EPOCH if time.tzinfo is None else _UTC_EPOCH)
    return elapsed.days * 86_400 + elapsed.seconds + elapsed.microseconds / 10**6


def parse_times(levels: Sequence[Any], kind: str) -> tuple[Array, Array]:
    """Each level as a time of this ``kind``, and a mask of the levels that are invalid.

    The time is NaT for an invalid level, and for None and blank text, which are missing.
    """
    texts = ["" if level is None else str(level).strip(" ") for level in levels]
    is_match = list(map(bool, map(_PATTERNS[kind].fullmatch, texts)))
    is_present = np.fromiter(map(bool, texts), bool, len(texts))
    is_parsed = np.array(is_match, bool)
    matches = list(itertools.compress(texts, is_match))
    if not matches:
        parsed = np.empty(0, "M8[us]" if kind == "datetime" else "m8[us]")
    elif kind == "datetime":
        parsed = _parse_datetimes(matches)
    else:
        parsed = _parse_local_datetimes(list(map(_EPOCH_DAY.__add__, matches))) - _EPOCH
    times = np.full(len(texts), "NaT", parsed.dtype)
    times[is_parsed] = parsed
    if kind == "duration" and len(indexes := np.flatnonzero(is_present & ~is_parsed)):
        durations = np.array([_parse_duration(texts[index]) for index in indexes])
        times = times.astype(np.result_type(times, durations))
        times[indexes] = durations
    return times, is_present & np.isnat(times)


def _format_duration(seconds: int, nanoseconds: int) -> str:
    total = seconds * NANOSECONDS_PER_SECOND + nanoseconds
    whole, fraction = divmod(abs(total), NANOSECONDS_PER_SECOND)
    clock = f"{'-' * (total < 0)}{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"
    return f"{clock}.{fraction:09}".rstrip("0") if fraction else clock


def format_times(times: Array) -> list[str | None]:
    """The category key of each time, which depends on neither its unit nor its zone."""
    if times.dtype.kind == "M":
        keys = np.datetime_as_string(times, "auto").tolist()
    else:
        keys = list(map(_format_duration, *(part.tolist() for part in split_seconds(times))))
    for index in np.flatnonzero(np.isnat(times)):
        keys[index] = None
    return keys
