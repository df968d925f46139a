"""A model whose rows are scored and explained on one card."""

import functools
from dataclasses import dataclass

from hornbeam.engines.cuda.explanation import DeviceExplainer
from hornbeam.engines.cuda.prediction import DevicePredictor
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.cuda import current_card, on_card


@dataclass(frozen=True, eq=False, repr=False)
class DeviceScorer(Scorer):
    """Its layouts go to the card at first use, and stay there while it lives."""

    device: str = "cuda:0"

    @functools.cached_property
    def _predictor(self) -> DevicePredictor:
        return DevicePredictor(self.forest, self.schema, self.device)

    @functools.cached_property
    def explainer(self) -> DeviceExplainer:
        return DeviceExplainer(self.schema, self.forest, self.device)


def scorer_on(device: str, model: Scorer, known: dict[str, DeviceScorer]) -> DeviceScorer:
    """``known`` is the model's scorers so far."""
    # Plain "cuda" is this thread's card, which the threads that take the chunks could not tell.
    with on_card(device):
        device = f"cuda:{current_card()}"
    if device not in known:
        known[device] = DeviceScorer.of(model, device=device)
    return known[device]
