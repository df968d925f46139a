"""`TrainingOptions`: what a fit does beyond its parameters. The automatic mode chooses them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.schema import Schema, find_column
from hornbeam.formats.checks import one
from hornbeam.formats.native import describe_feature, read_arithmetic
from hornbeam.params import Params
from hornbeam.training.dependence.structure import ROW_ORDER, StructureChoice

RULES_VERSION = 2
# A model holds no label or statistic of a category with fewer training rows than this.
MIN_CATEGORY_ROWS = 5


@dataclass(frozen=True)
class TrainingOptions:
    """The defaults are those of a plain fit.

    Attributes:
        rules_version: 1 pools no categories, takes rows as independent and records no profiles.
            The drop-in modules fit so, and so does a fit that resumes a checkpoint of version 1.
        pair_features: Arithmetic features to add to the table.
        max_partitioned_levels: Under target statistics, a category column with up to this many
            levels is partitioned as well.
        fine_columns: Indexes of columns that get the default number of bins, whatever
            ``max_bins`` is.
        structure: Which rows belong together. None leaves that to be detected.
        scale_targets: Whether gradients are scaled, so that no target's unit affects the fit.
        balance_unseen: Whether unseen categories are routed so that they score near the mean.
        calibrate_mean: Whether the last round is shifted so that the mean prediction is right.
    """

    rules_version: int = RULES_VERSION
    pair_features: tuple[Arithmetic, ...] = ()
    max_partitioned_levels: int = 0
    fine_columns: tuple[int, ...] = ()
    structure: StructureChoice | None = None
    scale_targets: bool = False
    balance_unseen: bool = False
    calibrate_mean: bool = False

    @property
    def min_category_rows(self) -> int:
        return MIN_CATEGORY_ROWS if self.rules_version > 1 else 1

    def to_json(self, schema: Schema) -> dict[str, Any]:
        """Only what differs from a plain fit, with columns by name, so that they may move."""
        names = schema.names
        entries = {
            "rules_version": self.rules_version != RULES_VERSION and self.rules_version,
            "pair_features": [
                describe_feature(feature) | {"columns": [names[index] for index in feature.columns]}
                for feature in self.pair_features
            ],
            "max_partitioned_levels": self.max_partitioned_levels,
            "fine_columns": [names[index] for index in self.fine_columns],
            "structure": self.structure and _write_structure(self.structure, schema),
            "scale_targets": self.scale_targets,
            "balance_unseen": self.balance_unseen,
            "calibrate_mean": self.calibrate_mean,
        }
        return {key: value for key, value in entries.items() if value}

    @classmethod
    def from_json(cls, entries: Mapping[str, Any], schema: Schema) -> "TrainingOptions":
        """Raises whatever a malformed entry causes, for the caller to attribute."""

        def find(name: Any) -> int:
            return find_column(schema.names, name, "plan")

        remaining = dict(entries)
        structure = remaining.pop("structure", None)
        options = cls(
            rules_version=one(remaining.pop("rules_version", RULES_VERSION), int),
            pair_features=tuple(
                read_arithmetic(entry | {"columns": [*map(find, entry["columns"])]}, schema.columns)
                for entry in remaining.pop("pair_features", ())
            ),
            max_partitioned_levels=one(remaining.pop("max_partitioned_levels", 0), int),
            fine_columns=tuple(map(find, remaining.pop("fine_columns", ()))),
            structure=None if structure is None else _read_structure(structure, schema),
            scale_targets=one(remaining.pop("scale_targets", False), bool),
            balance_unseen=one(remaining.pop("balance_unseen", False), bool),
            calibrate_mean=one(remaining.pop("calibrate_mean", False), bool),
        )
        if remaining:
            raise ValueError(f"it has the unknown key {next(iter(remaining))!r}")
        if options.max_partitioned_levels < 0:
            raise ValueError(f"it has max_partitioned_levels={options.max_partitioned_levels}")
        if options.rules_version not in (1, RULES_VERSION):
            raise ValueError(f"it has the unknown rules_version {options.rules_version}")
        return options


def get_rules_version(params: Params) -> int:
    return 1 if (params.plan or {}).get("rules_version") == 1 else RULES_VERSION


def _write_structure(choice: StructureChoice, schema: Schema) -> dict[str, Any]:
    entries: dict[str, Any] = {"links": choice.links, "row_order": choice.time_column == ROW_ORDER}
    if choice.time_column is not None and choice.time_column != ROW_ORDER:
        entries["time_column"] = schema.names[choice.time_column]
    return entries


def _read_structure(entries: Mapping[str, Any], schema: Schema) -> StructureChoice:
    time_column = ROW_ORDER if one(entries["row_order"], bool) else None
    if "time_column" in entries:
        time_column = find_column(schema.names, entries["time_column"], "plan")
    return StructureChoice(one(entries["links"], bool), time_column)
