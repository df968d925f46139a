"""Every parameter, once: the source of estimator signatures, validation and the reference."""

import dataclasses
import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from hornbeam import param_values as takes
from hornbeam.errors import ParameterError

OBJECTIVES = (
    "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie",
    "logistic", "softmax", "lambdarank", "pairwise", "cox", "aft",
)  # fmt: skip


def _parameter(default: Any, values: takes.Values, meaning: str, aliases: str = "") -> Any:
    """``aliases`` are other libraries' names, used only to point to ours."""
    metadata = {"values": values, "meaning": meaning, "aliases": aliases.split()}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Params:
    """Checked settings. A default is that of a plain fit; ``given`` names those the user set."""

    n_estimators: int | str = _parameter(
        "auto",
        takes.either(takes.choice("auto"), takes.integer(1, 10**6)),
        "Boosting rounds. `auto` chooses them, and other settings left unset, from the data.",
        "num_boost_round num_iterations num_round num_rounds iterations n_iter max_iter num_trees",
    )
    objective: Any = _parameter(
        None,
        takes.either(takes.choice(*OBJECTIVES), takes.FUNCTION),
        "The loss. By default `squared_error`; `logistic` or `softmax` for a `Classifier`; "
        "`lambdarank` for a `Ranker`. A function takes `(y, margins)` and returns gradients and "
        "hessians.",
        "loss loss_function application",
    )
    quantiles: tuple[float, ...] = _parameter(
        (0.5,), takes.QUANTILES, "The levels that `quantile` fits.", "quantile quantile_alpha"
    )
    huber_delta: float = _parameter(
        1.0,
        takes.POSITIVE,
        "The residual, in the target's units, at which `huber` turns linear.",
        "huber_slope",
    )
    tweedie_power: float = _parameter(
        1.5,
        takes.number("between 1 and 2", lambda value: 1 < value < 2),
        "The variance power of `tweedie`.",
        "tweedie_variance_power",
    )
    aft_distribution: str = _parameter(
        "normal",
        takes.choice("normal", "logistic", "extreme"),
        "The distribution of log time around the margin under `aft`.",
        "aft_loss_distribution",
    )
    aft_scale: float = _parameter(
        1.0, takes.POSITIVE, "The scale of that distribution.", "aft_loss_distribution_scale"
    )
    metric: tuple[Any, ...] = _parameter(
        (),
        takes.METRICS,
        "What evaluation sets report; by default the objective's own. Early stopping follows the "
        "first metric on the last set.",
        "eval_metric metrics scoring",
    )
    early_stopping_rounds: int | None = _parameter(
        None,
        takes.integer(1),
        "Stop after this many rounds without improvement, and keep the best round.",
        "early_stopping_round early_stopping n_iter_no_change od_wait",
    )
    class_weight: Any = _parameter(
        None,
        takes.either(takes.choice("balanced"), takes.CLASS_WEIGHTS),
        "Multiplies the weights of each class's rows. Probabilities then describe the weighted "
        "rows.",
        "scale_pos_weight is_unbalance class_weights auto_class_weights",
    )
    learning_rate: float = _parameter(
        0.1, takes.POSITIVE, "Multiplies each tree.", "eta shrinkage_rate"
    )
    grow_policy: str = _parameter(
        "leafwise",
        takes.choice("leafwise", "depthwise", "symmetric"),
        "Split the best leaf next; split level by level; or use one split for a whole level.",
    )
    max_leaves: int | None = _parameter(
        None,
        takes.integer(2, 2**20),
        "Leaves a tree: by default 31 for `leafwise`, and otherwise no limit.",
        "num_leaves max_leaf_nodes max_leaf",
    )
    max_depth: int | None = _parameter(
        None,
        takes.integer(1),
        "Splits on a path: by default no limit for `leafwise`, and otherwise 6.",
        "depth",
    )
    min_samples_leaf: int = _parameter(
        20,
        takes.integer(1),
        "The fewest rows in a leaf. The default is lowered on tables of under 40 rows.",
        "min_data_in_leaf min_child_samples min_data",
    )
    min_child_weight: float = _parameter(
        1e-3,
        takes.NOT_NEGATIVE,
        "The least sum of hessians in a leaf.",
        "min_sum_hessian_in_leaf min_hessian",
    )
    min_split_gain: float = _parameter(
        0.0,
        takes.NOT_NEGATIVE,
        "A split must gain more than this. As in XGBoost and LightGBM, gain lacks the textbook's "
        "factor ½, so this is twice the textbook γ.",
        "gamma min_gain_to_split min_split_loss",
    )
    reg_lambda: float = _parameter(
        1.0,
        takes.NOT_NEGATIVE,
        "L2 penalty on leaf values.",
        "lambda lambda_l2 l2_leaf_reg l2_regularization",
    )
    reg_alpha: float = _parameter(
        0.0, takes.NOT_NEGATIVE, "L1 penalty on leaf values.", "alpha lambda_l1"
    )
    max_delta_step: float | None = _parameter(
        None,
        takes.POSITIVE,
        "The largest leaf value, before the learning rate. Log links have a default.",
        "max_leaf_output",
    )
    tree_method: str = _parameter(
        "hist",
        takes.choice("hist", "approx", "exact"),
        "Split between bins fixed once; between hessian-weighted quantiles found each round; or "
        "anywhere.",
    )
    max_bins: int = _parameter(
        255,
        takes.integer(2, 65_535),
        "The most bins for a column's numbers. NaN and special values have their own.",
        "max_bin border_count",
    )
    sampling: str = _parameter(
        "uniform",
        takes.choice("uniform", "goss", "mvs"),
        "How each round's rows are drawn: evenly, by gradient-based one-side sampling, or with "
        "minimal variance.",
        "data_sample_strategy bootstrap_type sampling_method",
    )
    subsample: float = _parameter(
        1.0,
        takes.SHARE,
        "The expected share of rows drawn by `uniform` (by default all, or 0.632 for a `forest`) "
        "and `mvs` (by default 0.5).",
        "bagging_fraction sub_row bagging_freq subsample_freq",
    )
    top_rate: float = _parameter(
        0.2, takes.OPEN_SHARE, "The share of rows with large gradients that `goss` keeps."
    )
    other_rate: float = _parameter(
        0.1, takes.OPEN_SHARE, "The share of all rows that `goss` draws from the rest."
    )
    colsample_bytree: float = _parameter(
        1.0, takes.SHARE, "The share of columns drawn for a tree.", "feature_fraction"
    )
    colsample_bylevel: float = _parameter(
        1.0, takes.SHARE, "The share of those drawn for a level.", "rsm"
    )
    colsample_bynode: float = _parameter(
        1.0,
        takes.SHARE,
        "The share of those drawn for a node.",
        "feature_fraction_bynode max_features",
    )
    max_thresholds: int | None = _parameter(
        None,
        takes.integer(1),
        "The most thresholds of a column that a node tries, evenly spaced from a random start. Few "
        "make a smoother model. By default all are tried.",
        "extra_trees random_strength",
    )
    boosting: str = _parameter(
        "plain",
        takes.choice("plain", "ordered", "dart", "forest"),
        "Ordinary boosting; gradients from earlier rows only; trees dropped at random; or an "
        "average of independent trees.",
        "boosting_type booster",
    )
    drop_rate: float = _parameter(
        0.1, takes.PROBABILITY, "The chance that `dart` drops an earlier round.", "rate_drop"
    )
    skip_drop: float = _parameter(
        0.5, takes.PROBABILITY, "The chance that a round of `dart` drops nothing."
    )
    max_drop: int = _parameter(50, takes.integer(1), "The most rounds that `dart` drops at once.")
    newton: bool = _parameter(
        True,
        takes.FLAG,
        "`False` picks splits from gradients alone. Leaves still take a Newton step.",
    )
    members: tuple[Mapping[str, Any], ...] | None = _parameter(
        None,
        takes.RECORDS,
        "Boosters that take rounds in turn and are averaged. Each has a `weight`, and its own "
        "learning rate, tree shape and column sampling.",
    )
    plan: Mapping[str, Any] | None = _parameter(
        None,
        takes.RECORD,
        "The automatic mode's other choices, as a model's `parameters` record them. With it, "
        "`auto` repeats those choices and does not search.",
    )
    bundle_features: bool = _parameter(
        True,
        takes.FLAG,
        "Let columns with few joint values share a byte. It changes speed, never the model.",
        "enable_bundle",
    )
    categorical_features: tuple[Any, ...] = _parameter(
        (),
        takes.COLUMNS,
        "Columns to treat as categories, besides those of text or a categorical type.",
        "categorical_feature cat_features enable_categorical",
    )
    categorical_method: str = _parameter(
        "auto",
        takes.choice("auto", "onehot", "partition", "target"),
        "Split off one category; split into two sets; or use ordered target statistics. `auto` "
        "takes `onehot` up to `max_onehot_categories`, and `partition` above.",
    )
    max_onehot_categories: int = _parameter(
        4,
        takes.integer(0),
        "`auto` and `target` split columns with up to this many categories one at a time.",
        "max_cat_to_onehot one_hot_max_size",
    )
    max_split_categories: int = _parameter(
        32,
        takes.integer(1, 4096),
        "The most categories that a partition sets apart.",
        "max_cat_threshold",
    )
    min_samples_category: int = _parameter(
        100,
        takes.integer(1),
        "The weight of rows between one candidate partition and the next. The default is lowered "
        "on small tables.",
        "min_data_per_group",
    )
    category_smoothing: float = _parameter(
        10.0,
        takes.NOT_NEGATIVE,
        "Shrinks categories when they are ordered and scored for a partition; one with less weight "
        "in the node is not set apart. The default is lowered on small tables.",
        "cat_smooth cat_l2",
    )
    special_values: Mapping[Any, Mapping[Any, str]] | None = _parameter(
        None,
        takes.SPECIAL_VALUES,
        "Codes that are not quantities. Each has its own bin, outside the numeric order.",
    )
    monotone_constraints: Mapping[Any, int] | None = _parameter(
        None,
        takes.DIRECTIONS,
        "The prediction never falls (1) or never rises (-1) with the column.",
        "monotonic_cst monotone_constraint",
    )
    interaction_constraints: tuple[tuple[Any, ...], ...] | None = _parameter(
        None,
        takes.COLUMN_SETS,
        "The columns on a path all come from one list. A column in no list interacts with nothing.",
        "interaction_cst",
    )
    device: str = _parameter(
        "cpu",
        takes.DEVICE,
        "Where to train: on the CPU, on an NVIDIA GPU, or on the GPU with that number.",
        "device_type task_type",
    )
    n_jobs: int | None = _parameter(
        None,
        takes.JOBS,
        "Threads, at most the cores this process may use, which is the default. -1 is all, -2 all "
        "but one.",
        "nthread num_threads thread_count n_threads",
    )
    random_state: int = _parameter(0, takes.SEED, "Seeds every random choice.", "seed random_seed")
    verbose: bool | None = _parameter(
        None,
        takes.FLAG,
        "Show a progress bar. By default, only on long fits in a terminal or notebook.",
        "verbosity silent logging_level",
    )
    # For the LightGBM module: a child has the hessian of at least this many of its parent's rows.
    min_mean_hessians: float = 0.0
    given: frozenset[str] = frozenset()
    # Whether a one-hot split also tries each category together with the missing values.
    onehot_with_missing: ClassVar[bool] = False

    def setting(self, **settings: Any) -> "Params":
        """These parameters with checked ``settings``, which then count as given."""
        return dataclasses.replace(self, **settings, given=self.given.union(settings))

    def defaulting(self, **choices: Any) -> "Params":
        """These settings with ``choices`` applied wherever the user set nothing."""
        return dataclasses.replace(
            self, **{name: value for name, value in choices.items() if name not in self.given}
        )


PARAMETERS = {field.name: field for field in dataclasses.fields(Params) if field.metadata}

# A parameter that only acts when another has one of some values.
ONLY_WITH: dict[str, tuple[str, tuple[Any, ...]]] = {
    "quantiles": ("objective", ("quantile",)),
    "huber_delta": ("objective", ("huber",)),
    "tweedie_power": ("objective", ("tweedie",)),
    "aft_distribution": ("objective", ("aft",)),
    "aft_scale": ("objective", ("aft",)),
    "max_bins": ("tree_method", ("hist", "approx")),
    "max_thresholds": ("tree_method", ("hist", "approx")),
    "subsample": ("sampling", ("uniform", "mvs")),
    "top_rate": ("sampling", ("goss",)),
    "other_rate": ("sampling", ("goss",)),
    "drop_rate": ("boosting", ("dart",)),
    "skip_drop": ("boosting", ("dart",)),
    "max_drop": ("boosting", ("dart",)),
    "learning_rate": ("boosting", ("plain", "ordered", "dart")),
    "colsample_bynode": ("grow_policy", ("leafwise", "depthwise")),
    "max_onehot_categories": ("categorical_method", ("auto", "target")),
    "max_split_categories": ("categorical_method", ("auto", "partition")),
    "min_samples_category": ("categorical_method", ("auto", "partition")),
    "category_smoothing": ("categorical_method", ("auto", "partition")),
}
MAX_SYMMETRIC_DEPTH = 16
CONTRADICTIONS: tuple[tuple[Callable[[Params], Any], str], ...] = (
    (lambda p: p.top_rate + p.other_rate > 1, "top_rate and other_rate add up to more than 1"),
    (
        lambda p: p.objective == "softmax" and any((p.monotone_constraints or {}).values()),
        "monotone_constraints cannot hold with softmax: one class's probability falls as another's "
        "rises",
    ),
    (
        lambda p: p.grow_policy == "symmetric" and (p.max_depth or 0) > MAX_SYMMETRIC_DEPTH,
        f"max_depth is at most {MAX_SYMMETRIC_DEPTH} with grow_policy='symmetric'",
    ),
    (
        lambda p: p.tree_method == "exact" and p.grow_policy == "symmetric",
        "tree_method='exact' cannot be combined with grow_policy='symmetric'",
    ),
    (
        lambda p: p.boosting == "ordered" and p.objective in ("absolute_error", "quantile"),
        "boosting='ordered' cannot be combined with an objective whose leaves are quantiles",
    ),
    (
        lambda p: p.boosting == "ordered" and p.objective in ("lambdarank", "pairwise", "cox"),
        "boosting='ordered' needs an objective that scores each row alone, which ranking and cox "
        "do not",
    ),
    (
        lambda p: p.device != "cpu" and p.tree_method == "exact",
        "tree_method='exact' runs only with device='cpu'",
    ),
    (
        lambda p: p.device != "cpu" and p.tree_method == "approx",
        "tree_method='approx' runs only with device='cpu'",
    ),
    (
        lambda p: p.device != "cpu" and p.boosting == "ordered",
        "boosting='ordered' runs only with device='cpu'",
    ),
)


def check_names(names: Iterable[str]) -> None:
    """Refuse an unknown name, pointing to the nearest of ours or of another library's."""
    for name in names:
        if name in PARAMETERS:
            continue
        ours = {
            alias: own
            for own, field in PARAMETERS.items()
            for alias in (own, *field.metadata["aliases"])
        }
        near = difflib.get_close_matches(name, ours, 1)
        hint = f": did you mean {ours[near[0]]!r}?" if near else ""
        raise ParameterError(f"unknown parameter {name!r}{hint}")


def parse_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each setting in its normal form, without those that are None."""
    check_names(settings)
    parsed = {}
    for name, value in settings.items():
        if value is not None:
            values = PARAMETERS[name].metadata["values"]
            try:
                parsed[name] = values.parse(value)
            except (ValueError, TypeError):
                raise ParameterError(
                    f"{name} cannot be {value!r}: it takes {values.description}"
                ) from None
    return parsed


def parse_params(settings: Mapping[str, Any]) -> Params:
    """Check the user's settings. None means unset."""
    parsed = parse_settings(settings)
    params = Params(**parsed, given=frozenset(parsed))
    check_combination(params)
    return params


def check_combination(params: Params) -> None:
    for name, (other, allowed) in ONLY_WITH.items():
        # Spelling out a default contradicts nothing.
        changed = name in params.given and getattr(params, name) != PARAMETERS[name].default
        if changed and getattr(params, other) not in allowed:
            needed = " or ".join(map(repr, allowed))
            raise ParameterError(
                f"{name} only acts with {other}={needed}, not {getattr(params, other)!r}"
            )
    for contradicts, reason in CONTRADICTIONS:
        if contradicts(params):
            raise ParameterError(reason)
