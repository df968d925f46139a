"""Decides which worker takes which rows."""

from collections.abc import Sequence

from distributed import Client

from hornbeam.dask.partitions import Piece, Span

# Rows move only if that takes this share off the busiest worker, for whom all the others wait.
_WORTH_MOVING = 0.05

Loads = dict[str, list[Span]]


def _rows(spans: Sequence[Span]) -> int:
    return sum(span.n_rows for span in spans)


def level(loads: Loads) -> None:
    """Move spans from the busiest worker to the idlest, while that helps."""
    rows = {address: _rows(spans) for address, spans in loads.items()}
    fair = sum(rows.values()) / len(rows)
    while True:
        busiest, idlest = max(rows, key=rows.__getitem__), min(rows, key=rows.__getitem__)
        gap = rows[busiest] - rows[idlest]
        span = min(loads[busiest], key=lambda each: abs(2 * each.n_rows - gap))
        if span.n_rows >= gap or rows[busiest] <= fair * (1 + _WORTH_MOVING):
            return
        loads[busiest].remove(span)
        loads[idlest].append(span)
        rows[busiest] -= span.n_rows
        rows[idlest] += span.n_rows


def _place(client: Client, spans: Sequence[Span], among: Sequence[str] | None) -> Loads:
    """Each span goes to a worker that holds it, if one of those is ``among`` the given."""
    tables = [span.table for span in spans]
    holders: dict[str, Sequence[str]] = {}
    while not all(holders.get(table.key) for table in tables):  # one may be lost and made again
        for table in tables:
            table.exception()  # blocks; `distributed.wait` would use the default client instead
            if table.status in ("error", "cancelled"):
                table.result()
        holders = client.who_has(tables)
    loads: Loads = {address: [] for address in among or ()}
    for span, table in zip(spans, tables, strict=True):
        choices = [each for each in holders[table.key] if not among or each in loads] or loads
        address = min(choices, key=lambda each: len(loads.get(each, ())))
        loads.setdefault(address, []).append(span)
    level(loads)
    return loads


def share_out(client: Client, sets: Sequence[Sequence[Span]]) -> dict[str, list[dict[int, Piece]]]:
    """By address, a worker's pieces of each set. Those take part that hold some of the first."""
    training = _place(client, sets[0], None)
    addresses = sorted(training)
    placed = [training, *(_place(client, spans, addresses) for spans in sets[1:])]
    return {
        address: [
            {first: piece for span in loads[address] for first, piece in span.pieces.items()}
            for loads in placed
        ]
        for address in addresses
    }
