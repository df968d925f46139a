"""Dates in spellings other than ISO 8601."""

import contextlib
import datetime
import re
from collections.abc import Iterable, Sequence

import numpy as np

from hornbeam.data.raw import plain_time
from hornbeam.runtime.arrays import Array

DATE_SHAPE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    r"|(19|20)\d\d-(0[1-9]|1[0-2])|\d\d?\.?[- ]\pL{3,9}\.?[- ](\d\d|\d{4}))([ T]+\d\d?:.*)?$"
)
_DAY_FORMS = (
    *(form.replace("/", mark) for form in ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y") for mark in "/-."),
    *(form.replace("/", mark) for form in ("%d/%m/%y", "%m/%d/%y", "%y/%m/%d") for mark in "/-."),
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y",
    "%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y",
)  # fmt: skip
# Outside this range, text such as 1234-05 is a code.
_MONTH_YEARS = range(1800, 2200)
# Replacing a match with its group leaves a time zone as ISO 8601 writes it.
ZONE_SUFFIX = r" ?(?:(?:UTC|GMT)? ?([-+]\d\d(?::?\d\d)?)(?: UTC)?|UTC|GMT)$"
_CLOCK = re.compile(r"[ T,]+(\d\d?)(:\d\d.*?) ?([AP]M)?$", re.IGNORECASE)


class AmbiguousDates(Exception):
    pass


def _has_short_year(form: str) -> bool:
    return re.search("%[yxD]", form) is not None


def _parse(text: str, form: str) -> datetime.datetime:
    """``form`` may leave out the time of day."""
    clock = None if re.search("%[HI]", form) else _CLOCK.search(text)
    if clock is None:
        return datetime.datetime.strptime(text, form)
    hour, rest, half = clock.groups()
    hour = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    day = datetime.datetime.strptime(text[: clock.start()], form)
    time = datetime.time.fromisoformat(f"{hour:02}" + re.sub(ZONE_SUFFIX, r"\1", rest))
    return datetime.datetime.combine(day, time)


def contradicts_field_order(form: str, cells: Iterable[str]) -> bool:
    """Whether some cell is a date only with the day and month of ``form`` exchanged."""
    if not form.startswith(("%d", "%m")):
        return False
    matches = filter(None, (re.match(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d", cell) for cell in cells))
    return any(int(match[1 + form.startswith("%d")]) > 12 for match in matches)


class DateReader:
    """One form must fit a whole column, so each batch narrows the forms for the next.

    ``form`` is the only one accepted besides ISO 8601. ``default_form`` is chosen wherever it fits.
    ``min_year`` is the earliest year that two digits can mean.
    """

    def __init__(self, form: str | None, default_form: str | None, min_year: int | None) -> None:
        self._default_form, self._min_year = form or default_form, min_year
        forms = (form, "%Y-%m-%d") if form else (default_form, *_DAY_FORMS)
        self._forms = tuple(dict.fromkeys(filter(None, forms)))
        self._has_read = False

    def get_form(self) -> str | None:
        """The form of the dates so far, if they determine it."""
        return self._forms[0] if self._has_read and len(self._forms) == 1 else None

    def fits_default_form(self, text: str) -> bool:
        return bool(self._default_form and self._parse_leading([text], self._default_form))

    def _parse_leading(self, texts: Sequence[str], form: str) -> list[datetime.datetime]:
        """Return the dates up to the first text that is not one."""
        dates, min_year = [], self._min_year if _has_short_year(form) else None
        is_month = "%d" not in form and form != self._default_form
        with contextlib.suppress(ValueError, re.error):
            for text in texts:
                date = _parse(text, form)
                if min_year:
                    date = date.replace(year=min_year + (date.year - min_year) % 100)
                if is_month and date.year not in _MONTH_YEARS:
                    break
                dates.append(date)
        return dates

    def read(self, texts: Sequence[str]) -> Array | None:
        readings = {}
        for form in self._forms:
            if len(dates := self._parse_leading(texts, form)) == len(texts):
                readings[form] = dates
                if form == self._default_form:
                    break
        if not readings:
            return None
        self._forms, self._has_read = tuple(readings), True
        if self._min_year is None and any(map(_has_short_year, readings)):
            raise AmbiguousDates(
                f"two-digit years, as in {texts[0]!r}: pass --min-year with the earliest year that "
                "they can mean, such as 1930, or --categorical-features if they are not dates"
            )
        for text, *dates in zip(texts, *readings.values(), strict=True):
            if len(set(dates)) > 1:
                choices = " or ".join(f"--date-format {form}" for form in readings)
                raise AmbiguousDates(f"dates such as {text!r}, which read two ways: pass {choices}")
        return np.array(list(map(plain_time, readings[self._forms[0]])), "M8[us]")

    def first_unreadable(self, texts: Sequence[str]) -> int:
        """Where the form that fits for longest stops fitting."""
        return max(len(self._parse_leading(texts, form)) for form in self._forms)
