"""Gathers the evidence and fills the template, which escapes every value."""

import functools
import hashlib
import math
from collections.abc import Mapping
from typing import Any

import jinja2

from hornbeam.credit.card import Card
from hornbeam.credit.report import charts
from hornbeam.credit.report.findings import SHIFTED_PSI, findings
from hornbeam.credit.report.profiles import DRAWN_ROWS, MOST_DETAILED, profile_columns
from hornbeam.credit.report.samples import Performance, Sample
from hornbeam.credit.tables import grade_floors
from hornbeam.formats import native


def _formatted(number: float, style: str) -> str:
    return format(number, "z" + style) if math.isfinite(number) else "–"


def _amount(number: float) -> str:
    """A count, or a total of weights, which may be small."""
    return format(number, ",.0f" if number >= 1000 else ".4g")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hornbeam.credit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    styles = {"percent": ".2%", "fraction": ".3f", "points": ".1f"}
    environment.filters |= {
        name: functools.partial(_formatted, style=style) for name, style in styles.items()
    }
    environment.filters["amount"] = _amount
    environment.globals |= {
        "charts": charts,
        "zip": zip,
        "headings": lambda pattern, titles: [pattern % title.lower() for title in titles],
        "SHIFTED_PSI": SHIFTED_PSI,
        "DRAWN_ROWS": DRAWN_ROWS,
        "MOST_DETAILED": MOST_DETAILED,
    }
    return environment.get_template("report.html")


def render_report(
    card: Card, given: Mapping[str, Any], grades: int | Mapping[str, float], title: str
) -> str:
    """The first of the samples ``given`` is the development sample."""
    samples = [Sample.of(card, name, sample) for name, sample in given.items()]
    floors = grade_floors(grades, samples[0].score, samples[0].weights)
    results = [Performance.of(card, sample, samples[0], floors) for sample in samples]
    profiles = profile_columns(card, samples)
    return _template().render(
        title=title,
        card=card,
        model=card.model,
        fingerprint=hashlib.sha256(native.to_bytes(card.model)).hexdigest(),
        results=results,
        profiles=profiles,
        findings=findings(results, profiles),
    )
