"""What the first worker of a fit tells the client, and what it may hear back."""

from dataclasses import dataclass
from typing import Literal

from hornbeam.public_model import Model
from hornbeam.training.progress import Fit, History


@dataclass(frozen=True)
class Round:
    """``news`` holds the values that the history has gained since the last report."""

    rounds: int
    news: History


@dataclass(frozen=True)
class End:
    """The last report. Without a ``fit``, it failed or was interrupted before any round."""

    fit: Fit | None
    is_complete: bool
    traffic: dict[str, int]


# A Model answers the order "model", and bytes are a checkpoint.
Report = Round | Model | bytes | End
# "discard" closes a session whose task has not started.
Order = Literal["go on", "stop", "model", "interrupt", "discard"]
