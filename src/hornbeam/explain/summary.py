"""A few facts and a ranking of columns, as text for a terminal and as HTML for a notebook."""

import html
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.explain.attribution import Attribution
from hornbeam.explain.importance import mean_magnitudes, split_totals
from hornbeam.explain.labels import margin_units, printable
from hornbeam.model.forest import LEAF
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

_MOST_LISTED = 8
_BAR_CHARACTERS = 16


@dataclass(frozen=True)
class Summary:
    """Each entry of ``ranking`` is a name, its figure, and the length of its bar from 0 to 1."""

    title: str
    facts: dict[str, str]
    measure: str
    ranking: list[tuple[str, str, float]]

    def as_text(self) -> str:
        lines = [self.title, *(f"  {name:<12}{fact}" for name, fact in self.facts.items())]
        if self.ranking:
            lines.append(f"  {self.measure}")
        for name, figure, length in self.ranking:
            bar = "#" * round(length * _BAR_CHARACTERS)
            lines.append(f"  {figure:>9} {bar:<{_BAR_CHARACTERS}} {name}")
        return "\n".join(lines)

    def as_html(self) -> str:
        cell = '<td style="text-align:left">'
        rows = [
            f'<tr>{cell}{name}</td><td colspan="2" style="text-align:left">{html.escape(fact)}</td>'
            for name, fact in self.facts.items()
        ]
        if self.ranking:
            rows.append(f'<tr><th colspan="3" style="text-align:left">{self.measure}</th>')
        for name, figure, length in self.ranking:
            bar = f'<div style="background:#2f6fb0;height:0.8em;width:{12 * length:.2f}em"></div>'
            rows.append(f"<tr>{cell}{html.escape(name)}</td><td>{figure}</td>{cell}{bar}</td>")
        body = "".join(f"{row}</tr>" for row in rows)
        return f"<div><strong>{html.escape(self.title)}</strong><table>{body}</table></div>"


def summarise_model(scorer: Scorer) -> Summary:
    forest, columns = scorer.forest, scorer.schema.columns
    kinds = Counter(column.kind for column in columns)
    facts = {"Columns": ", ".join(f"{kind} {count:,}" for kind, count in kinds.items())}
    if scorer.classes:
        facts["Classes"] = _listed(scorer.classes)
    elif forest.n_outputs > 1:
        facts["Outputs"] = str(forest.n_outputs)
    facts["Trees"] = f"{forest.n_trees:,}"
    if forest.n_trees:
        leaves = np.count_nonzero(forest.feature == LEAF) / forest.n_trees
        facts["Trees"] += f" (rounds: {forest.n_rounds:,}; mean leaves: {leaves:.1f})"
    if special := [column.name for column in columns if column.special_values]:
        facts["Special"] = f"values in {_listed(special)}"
    if scorer.needs_offset:
        facts["Offset"] = "needed to score"
    # Some peers' files record no gain.
    kind = "gain" if forest.gain.any() else "split"
    totals = split_totals(scorer, kind)
    ranking = _ranking(scorer.schema.names, totals / (totals.sum() or 1), ".1%")
    return Summary(
        f"Hornbeam model: {printable(scorer.objective)}",
        facts,
        "Share of gain" if kind == "gain" else "Share of splits",
        ranking,
    )


def summarise_attribution(attribution: Attribution) -> Summary:
    facts = {"Values": f"shape {attribution.values.shape}, in {margin_units(attribution.model)}"}
    if attribution.interactions is not None:
        facts["Pairs"] = f"interactions of shape {attribution.interactions.shape}"
    if len(attribution.values):
        mean_base = np.atleast_1d(attribution.row_base_values().mean(axis=0))
        facts["Mean base"] = _listed([f"{value:.5g}" for value in mean_base])
    ranking = _ranking(attribution.columns, mean_magnitudes(attribution.values), ".3g")
    return Summary("SHAP explanation", facts, "Mean |SHAP|", ranking)


def _ranking(names: Sequence[Any], amounts: Array, style: str) -> list[tuple[str, str, float]]:
    top = np.argsort(-amounts, kind="stable")[:_MOST_LISTED]
    return [
        (printable(names[at]), format(amounts[at], style), amounts[at] / amounts[top[0]])
        for at in top
        if amounts[at] > 0
    ]


def _listed(items: Sequence[Any]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(map(printable, items[:_MOST_LISTED])) + more
