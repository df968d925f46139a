"""A `ColumnProfile` in the header of a model file."""

from typing import Any

from hornbeam.data.profile import ColumnProfile
from hornbeam.errors import ModelFileError
from hornbeam.formats.checks import each, one

MAX_REFERENCE_VALUES = 256


def write_profile(profile: ColumnProfile | None) -> dict[str, Any] | None:
    if profile is None:
        return None
    return {
        "unseen_share": profile.unseen_share,
        "has_unseen": profile.has_unseen,
        "has_missing": profile.has_missing,
        "absent_special_values": profile.absent_special_values,
        "float32_conflict": profile.float32_conflict,
        "is_integer_array": profile.is_integer_array,
        "reference_values": profile.reference_values,
    }


def read_profile(entry: Any, special_value_count: int) -> ColumnProfile | None:
    if entry is None:
        return None
    profile = ColumnProfile(
        unseen_share=one(entry["unseen_share"], float),
        has_unseen=one(entry["has_unseen"], bool),
        has_missing=one(entry["has_missing"], bool),
        absent_special_values=each(entry["absent_special_values"], int),
        float32_conflict=one(entry["float32_conflict"], bool),
        is_integer_array=one(entry["is_integer_array"], bool),
        reference_values=each(entry["reference_values"], float),
    )
    if (
        not 0 <= profile.unseen_share <= 1
        or not set(profile.absent_special_values) <= set(range(special_value_count))
        or len(profile.reference_values) > MAX_REFERENCE_VALUES
    ):
        raise ModelFileError("a column's profile has a value out of range")
    return profile
