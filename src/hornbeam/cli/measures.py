"""The metrics that `evaluate` prints."""

from collections.abc import Sequence

from hornbeam.cli.inputs import offset_values
from hornbeam.credit import gini, ks
from hornbeam.errors import ParameterError
from hornbeam.explain.judge import Judge, loss_parameters
from hornbeam.public_model import Model
from hornbeam.training.dataset import Dataset
from hornbeam.training.problem import RANKING

_CREDIT = {"gini": gini, "ks": ks}
_COMPANIONS = {"squared_error": ("mae",), "softmax": ("accuracy",), "logistic": ("accuracy",)}


def measure(model: Model, dataset: Dataset, names: Sequence[str]) -> dict[str, float]:
    dataset, params = dataset.weighted_rows(), loss_parameters(model)
    if params.objective in RANKING and dataset.groups is None:
        raise ParameterError("a ranking model is judged query by query: name them with --groups")
    offset = offset_values(dataset.offset or [])
    judge = Judge(model, params, dataset.source, dataset.y, dataset.weights, dataset.groups, offset)
    judge.predict(judge.source)
    target, is_binary = judge.target, model.link == "logit" and len(judge.scores) == 1
    if not names:
        has_both = is_binary and set(target.values[0].tolist()) == {0, 1}
        companions = ("auc", *_CREDIT) if has_both else _COMPANIONS.get(params.objective, ())
        names = judge.objective.default_metric, *companions

    def compute(name: str) -> float:
        if name not in _CREDIT:
            return float(judge.metric(name).compute())
        if not is_binary:
            raise ParameterError(f"metric {name!r} needs a model of two classes")
        return _CREDIT[name](target.values[0], judge.scores[0], target.weights)

    return {name: compute(name) for name in names}
