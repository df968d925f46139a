"""The matrix's results as Markdown tables, and as the README's chart."""

import math
from html import escape
from statistics import median

from contests import BONSAI, OURS
from libraries import PEERS, geometric_mean

COLUMNS = [OURS, *(peer.__name__ for peer in PEERS), BONSAI]
# Both have a contrast of over 4 with white, and with a dark page's background.
INK, ACCENT = "#737b85", "#2a7fd4"
ROW, TOP = 30, 52


def peers(seconds):
    return {name: taken for name, taken in seconds.items() if name not in (OURS, BONSAI)}


def speed(result):
    return min(peers(result["seconds"]).values()) / result["seconds"][OURS]


def speed_over_bonsai(result):
    return result["seconds"].get(BONSAI, math.nan) / result["seconds"][OURS]


def loss(result):
    return result["loss"][OURS] / next(iter(peers(result["loss"]).values()))


def _row(*cells):
    return f"| {' | '.join(cells)} |".replace(" nan ", " ")


def _table(heads, rows):
    return "\n".join([_row(*heads), "|---" * len(heads) + "|", *rows])


def line(name, result):
    """A peer that was stopped is `slow`, and one that cannot do the work is left blank."""
    times = [f"{result['seconds'].get(each, math.nan):.3g}" for each in COLUMNS]
    times = [each.replace("inf", "slow") for each in times]
    ratios = f"{speed(result):.2f}", f"{speed_over_bonsai(result):.2f}", f"{loss(result):.3f}"
    return _row(name, "{:,} × {:,}".format(*result["shape"]), *times, *ratios)


def table(results):
    heads = "Case", "Shape", *COLUMNS, "× fastest of four", "× bonsai", "Loss ÷ peer's"
    ranked = sorted(results.items(), key=lambda pair: speed(pair[1]))
    return _table(heads, [line(*pair) for pair in ranked])


def families(results):
    found = {}
    for result in results.values():
        found.setdefault(result["family"], []).append(result)
    return found | {"All": list(results.values())}


def summary(results):
    """Losses get a median, since a few cases in which a peer fits badly would flatter a mean."""

    def cells(group, measure, typical, worst, digits):
        values = [value for value in map(measure, group) if not math.isnan(value)] or [math.nan]
        return f"{typical(values):.{digits}f}", f"{worst(values):.{digits}f}"

    measures = [(each, geometric_mean, min, 2) for each in (speed, speed_over_bonsai)]
    measures += [(loss, median, max, 3)]
    rows = [
        _row(family, str(len(group)), *(cell for each in measures for cell in cells(group, *each)))
        for family, group in families(results).items()
    ]
    heads = "× fastest of four", "Worst", "× bonsai", "Worst", "Median loss ÷ peer's", "Worst"
    return _table(["Geometric means", "Cases", *heads], rows)


def _text(x, y, words, anchor="middle", weight="normal"):
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def _panel(groups, measure, typical, left, width, ticks, titles, form):
    """A dot for each case on a log scale, and a bar at each family's typical value."""
    low, high, bottom = ticks[0], ticks[-1], TOP + ROW * len(groups)

    def position(value):
        return left + width * math.log(min(max(value, low), high) / low) / math.log(high / low)

    yield _text(left + width / 2, 18, titles[0], weight="bold")
    yield _text(left + width / 2, 36, titles[1])
    for tick in ticks:
        path, opacity = f"M{position(tick):.1f} {TOP - 4}V{bottom}", 1 if tick == 1 else 0.25
        yield f'<path d="{path}" stroke="{INK}" opacity="{opacity}"/>'
        values = [measure(result) for result in groups["All"]]
        beyond = "≤" if tick == low > min(values) else "≥" if tick == high < max(values) else ""
        yield _text(position(tick), bottom + 16, f"{beyond}{tick:g}")
    for row, (family, group) in enumerate(groups.items()):
        y, values = TOP + ROW * row + ROW // 2, [measure(result) for result in group]
        for at, value in enumerate(values):
            centre = f'cx="{position(value):.1f}" cy="{y + (at * 2 % 5 - 2) * 3}"'
            yield f'<circle {centre} r="3" fill="{ACCENT}" opacity="0.6"/>'
        mean, weight = typical(values), "bold" if family == "All" else "normal"
        yield f'<path d="M{position(mean):.1f} {y - 12}v24" stroke="{INK}" stroke-width="3"/>'
        yield _text(left + width + 14, y + 5, form.format(mean), "start", weight)


def chart(results):
    groups = families(results)
    height = TOP + ROW * len(groups) + 46
    speeds = "Training speed ÷ the fastest peer's", "higher is better"
    losses = "Test loss ÷ the peer's", "lower is better"
    note = "A dot is a case; bars are geometric means of speed and medians of loss. "
    note += "Peers: XGBoost, LightGBM, CatBoost, scikit-learn."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" width="860" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}" role="img">',
        "<title>Hornbeam's training speed and test loss, as ratios to its peers'</title>",
        *(
            _text(140, TOP + ROW * row + ROW // 2 + 5, f"{family} ({len(group)})", "end")
            for row, (family, group) in enumerate(groups.items())
        ),
        *_panel(groups, speed, geometric_mean, 156, 370, [0.5, 1, 2, 3, 5, 10], speeds, "{:.1f}×"),
        *_panel(groups, loss, median, 610, 190, [0.9, 0.95, 1, 1.05, 1.1], losses, "{:.3f}"),
        _text(430, height - 6, note),
        "</svg>\n",
    ]
    return "\n".join(parts)
