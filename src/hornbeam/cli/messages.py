"""What a command says while it works. It goes to standard error; results go to standard output."""

import difflib
import sys
from collections.abc import Iterable, Sequence

_MOST_LISTED = 12


def note(message: str) -> None:
    print(message, file=sys.stderr)


def listed(names: Sequence[object]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known), 1)
    return f" (did you mean {near[0]!r}?)" if near else ""
