"""The reading options that a model stores in ``Scorer.file_options``."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from hornbeam.errors import ModelFileError

DecimalMark = Literal["point", "comma"]
PercentScale = Literal["number", "fraction"]
MIN_YEAR_RANGE = range(1000, 9901)


def _is_text_mapping(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(text, str) for text in value.values())


_VALIDATORS: dict[str, Callable[[Any], bool]] = {
    "delimiter": lambda value: isinstance(value, str) and len(value) == 1 and value not in '"\r\n',
    "encoding": lambda value: isinstance(value, str) and value.isprintable(),
    "decimal": lambda value: value in ("point", "comma"),
    "date_format": lambda value: isinstance(value, str),
    "min_year": lambda value: type(value) is int and value in MIN_YEAR_RANGE,
    "percent": lambda value: value in ("number", "fraction"),
    "na_values": lambda value: isinstance(value, list) and all(type(x) is str for x in value),
    "units": _is_text_mapping,
    "date_formats": _is_text_mapping,
    "has_index_names": lambda value: isinstance(value, bool),
}


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How the training file was read: its flags, and what was inferred from its cells.

    Attributes:
        units: By column name, the unit, currency or percent sign that was removed from its cells.
        date_formats: By column name, the ``strptime`` format of dates that were not ISO 8601.
        has_index_names: Whether the model's column names are indexes of a LibSVM file.

    The other attributes are the values of the flags in `Reading`.
    """

    delimiter: str | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    date_format: str | None = None
    min_year: int | None = None
    percent: PercentScale | None = None
    na_values: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    date_formats: dict[str, str] = field(default_factory=dict)
    has_index_names: bool = False

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "FileOptions":
        """Validate ``values``. An unknown key is an error: ignoring it could change a score."""
        for key, value in values.items():
            if key not in _VALIDATORS or not _VALIDATORS[key](value):
                raise ModelFileError(
                    f"the model's file_options has the invalid entry {key[:60]!r}: "
                    f"{value!r:.100}. The file is damaged, or from a newer version of Hornbeam"
                )
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in dataclasses.asdict(self).items() if value}
