"""What a fit reports while it runs, and when it is interrupted."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hornbeam.public_model import Model

History = dict[str, dict[str, list[float]]]
_QUIET_SECONDS = 3.0


@dataclass(frozen=True)
class Progress:
    """A callback's argument. The callback stops the fit by returning True.

    ``rounds`` counts those of this fit so far, and ``history`` is ``{set: {metric: values}}``.
    ``model()`` builds the model of all those rounds.
    """

    rounds: int
    history: History
    model: Callable[[], Model]


Callback = Callable[[Progress], bool | None]


@dataclass(frozen=True)
class Fit:
    """``notices`` say what the fit assumed or ignored. They reach the user as warnings."""

    model: Model
    history: History
    notices: tuple[str, ...] = ()


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. ``model`` and ``history`` hold the rounds that were complete."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(f"stopped after {fit.model.n_rounds} rounds, which are kept")
        self.fit, self.model, self.history = fit, fit.model, fit.history

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fit,)


def _is_watched() -> bool:
    # sys.stderr may be None, or a logger's stand-in that can only write.
    return "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class ProgressBar:
    """A callback. Unless it was asked for, it appears only once a fit has proved long."""

    def __init__(self, verbose: bool | None, total: int | None) -> None:
        self.wanted = _is_watched() if verbose is None else verbose
        self._shown_from = time.monotonic() + (0 if verbose else _QUIET_SECONDS)
        self._total = total
        self._bar: Any = None

    def __call__(self, progress: Progress) -> None:
        if self._bar is None:
            if time.monotonic() < self._shown_from:
                return
            from tqdm import tqdm

            self._bar = tqdm(
                total=self._total, initial=progress.rounds - 1, unit="round", desc="hornbeam"
            )
        latest = [
            f"{name} {metric} {values[-1]:.5g}"
            for name, metrics in progress.history.items()
            for metric, values in metrics.items()
        ]
        self._bar.set_postfix_str(", ".join(latest), refresh=False)
        self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
