"""What the candidates showed, from which `selection.select_ensemble` makes a plan."""

from dataclasses import dataclass

from hornbeam.training.options import TrainingOptions
from hornbeam.training.plan import Settings

HOLDOUT = "holdout"


@dataclass(frozen=True)
class CandidateResult:
    """A candidate's fit, averaged over the hold-outs.

    Attributes:
        settings: The parameters that the automatic mode chose for it.
        round_count: The number of rounds with the least loss. 0 if ``init_model`` was best.
        loss: The deciding metric after those rounds, signed so that lower is better.
        curves: Each metric after every round that ran.
    """

    settings: Settings
    round_count: int
    loss: float
    curves: dict[str, list[float]]


@dataclass(frozen=True)
class SearchResults:
    """The whole table holds ``growth`` times the information that a candidate learnt from."""

    candidates: list[CandidateResult]
    options: TrainingOptions
    growth: float
    notices: tuple[str, ...] = ()

    @property
    def best(self) -> CandidateResult:
        return min(self.candidates, key=lambda candidate: candidate.loss)
