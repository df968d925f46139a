"""The training settings in a CatBoost model, and the count tables that its JSON form loses.

JSON keys a count table by its columns and CTR type alone. Where CatBoost holds several tables under
one key, the file has only the last, and CatBoost itself then predicts wrongly from it.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.errors import ModelFileError
from hornbeam.formats.trees import Tree

_MULTI_TARGET_LOSSES = (
    "MultiRMSE", "MultiRMSEWithMissingValues", "MultiLogloss", "MultiCrossEntropy", "SurvivalAft",
)  # fmt: skip
_FREQUENCY_TYPES = ("Counter", "FeatureFreq")


def read_member_settings(model_info: Any) -> list[Any]:
    """Return the settings of each fit: one, or those of every member of a ``sum_models`` blend."""
    members = [value for key, value in model_info.items() if key.rpartition(":")[2] == "params"]
    if not members:
        raise KeyError("params")
    return [json.loads(member) if isinstance(member, str) else member for member in members]


def _create_table_error(cause: str, remedy: str) -> ModelFileError:
    return ModelFileError(
        f"CatBoost's JSON keeps only one count table for each category column, but {cause}: "
        f"{remedy}"
    )


def _get_ctr_entries(settings: Any, counter: Any, flat_indexes: Sequence[int]) -> Any:
    """Return the CTR descriptions in ``settings`` that apply to the columns of ``counter``."""
    options = settings.get("cat_feature_params", {})
    if len(counter["elements"]) > 1:
        return options.get("combinations_ctrs", [])
    column_index = flat_indexes[counter["elements"][0]["cat_feature_index"]]
    per_feature = options.get("per_feature_ctrs", {})
    return per_feature.get(str(column_index), options.get("simple_ctrs", []))


def check_target_tables(
    members: Sequence[Any], counters: Sequence[Any], flat_indexes: Sequence[int]
) -> None:
    """Refuse a model in which one of the ``counters`` can have several tables of target counts.

    ``flat_indexes`` holds the index of each category column among all columns.
    """
    for counter in {counter["identifier"]: counter for counter in counters}.values():
        ctr_type = counter["ctr_type"]
        if ctr_type in _FREQUENCY_TYPES:
            continue
        binarizations = set()
        for settings in members:
            if (loss := settings["loss_function"]["type"]) in _MULTI_TARGET_LOSSES:
                raise _create_table_error(
                    f"loss {loss!r} has one for each target",
                    "fit one model for each target, or raise one_hot_max_size",
                )
            binarizations |= {
                json.dumps(entry.get("target_binarization"), sort_keys=True)
                for entry in _get_ctr_entries(settings, counter, flat_indexes)
                if entry["ctr_type"] == ctr_type
            }
        if len(binarizations) > 1:
            raise _create_table_error(
                f"its {ctr_type!r} CTRs binarize the target in {len(binarizations)} ways",
                f"give every {ctr_type!r} entry the same TargetBorderCount and TargetBorderType",
            )


def check_blend_tables(trees: Sequence[Tree], counters: Sequence[Any], first_feature: int) -> None:
    """Refuse a blend that may have been made with ``ctr_merge_policy="KeepAllTables"``.

    The file does not record the policy. Under that one, members share no counter, so some boundary
    between trees has a table in use on both sides, but no counter. Counter ``i`` is feature
    ``first_feature + i``.
    """
    counter_spans: dict[int, list[int]] = {}
    table_spans: dict[str, list[int]] = {}
    for tree_index, tree in enumerate(trees):
        for index in np.unique(tree.feature[tree.feature >= first_feature] - first_feature):
            counter_spans.setdefault(index, [tree_index, 0])[1] = tree_index
            table_spans.setdefault(counters[index]["identifier"], [tree_index, 0])[1] = tree_index
    shares_counter, shares_table = np.zeros((2, len(trees)), bool)
    for is_shared, spans in ((shares_counter, counter_spans), (shares_table, table_spans)):
        for first, last in spans.values():
            is_shared[first:last] = True
    if (shares_table & ~shares_counter).any():
        raise _create_table_error(
            "the members of this blend appear to have kept their own",
            "call sum_models with a ctr_merge_policy other than 'KeepAllTables'",
        )
