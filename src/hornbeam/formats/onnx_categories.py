"""The ONNX nodes that give a category column's code, as `Column.code_of` does.

ONNX has no operator that trims or folds text. So each bit of each character of the normal form is
read by one regular expression, and the bits are hashed to an integer that is looked up. The number
of nodes depends on the length of the categories and not on their number.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from onnx import TensorProto

from hornbeam.data.columns import Column
from hornbeam.data.levels import AMBIGUOUS, FLOAT32_LIMIT, FLOAT32_SPLITTER, MAX_FORM_LENGTH, UNSEEN
from hornbeam.data.spellings import BLANK_FORM, get_character_variants
from hornbeam.errors import ExportError
from hornbeam.formats.inputs import (
    INT64,
    MISSING_CODE,
    build_level_tables,
    describe_ambiguity,
    input_type,
)
from hornbeam.formats.onnx_graph import Graph
from hornbeam.runtime.arrays import Array

_NO_EXACT_MATCH = -4
_FIRST_AXIS = np.array([0])


def add_category_codes(graph: Graph, column: Column, name: str, missing_text: str) -> str:
    """The code of each level of the input ``name``, with `MISSING_CODE` in place of NaN."""
    tables = build_level_tables(column)
    missing = {"text": missing_text, "integer": INT64.min, "float": np.nan}[input_type(column)]
    is_blank_category = missing == "" and tables.forms.get(BLANK_FORM, MISSING_CODE) != MISSING_CODE
    if missing in tables.exact or is_blank_category:
        raise ExportError(
            f"{missing!r} is a category of column {column.name!r}, so it cannot stand for a "
            "missing value: choose another missing_text"
        )
    if any(len(form) > MAX_FORM_LENGTH for form in tables.forms):
        raise ExportError(
            f"column {column.name!r} has a category of over {MAX_FORM_LENGTH} characters, whose "
            "other spellings ONNX cannot detect: shorten it before fitting, or export SQL"
        )
    levels = _round_to_float32(graph, name) if tables.rounds_to_float32 else name
    keys, values = [*tables.exact, missing], [*tables.exact.values(), MISSING_CODE]
    codes = graph.look_up(levels, keys, values, _NO_EXACT_MATCH if tables.forms else int(UNSEEN))
    if tables.forms:
        codes = _match_remaining_rows(graph, name, codes, tables.forms)
    if tables.has_ambiguity:
        # An index out of range is the one way to fail, and the runtime's error names the node.
        is_ambiguous = graph.apply("Equal", codes, np.int64(AMBIGUOUS))
        indexes = graph.apply("Cast", is_ambiguous, to=TensorProto.INT64)
        node_name = graph.unused_name(describe_ambiguity(column))
        zeros = graph.apply("Gather", np.zeros(1, np.int64), indexes, name=node_name)
        codes = graph.apply("Add", codes, zeros)
    return codes


def _round_to_float32(graph: Graph, name: str) -> str:
    product = graph.apply("Mul", name, np.float64(FLOAT32_SPLITTER))
    rounded = graph.apply("Sub", product, graph.apply("Sub", product, name))
    is_in_range = graph.apply("Less", graph.apply("Abs", name), np.float64(FLOAT32_LIMIT))
    return graph.apply("Where", is_in_range, rounded, name)


def _match_remaining_rows(graph: Graph, name: str, codes: str, forms: Mapping[str, int]) -> str:
    is_remaining = graph.apply("Equal", codes, np.int64(_NO_EXACT_MATCH))
    rows = graph.apply("Squeeze", graph.apply("NonZero", is_remaining), _FIRST_AXIS)

    def match_rows() -> str:
        matched = _look_up_forms(graph, graph.apply("Gather", name, rows), forms)
        return graph.apply("ScatterElements", codes, rows, matched)

    has_rows = graph.apply("Greater", graph.apply("Size", rows), np.int64(0))
    return graph.apply_if(has_rows, match_rows, codes)


def _look_up_forms(graph: Graph, texts: str, forms: Mapping[str, int]) -> str:
    generator, hashes = np.random.default_rng(0), np.zeros(len(forms), np.int64)
    total: str | np.generic = np.int64(0)
    for pattern, is_set in _list_bits(list(forms)):
        # The sum of at most 2**13 weights cannot overflow.
        weight = generator.integers(2**50)
        hashes += weight * is_set
        matches = graph.apply("RegexFullMatch", texts, pattern=f"(?s){pattern}")
        bits = graph.apply("Cast", matches, to=TensorProto.INT64)
        total = graph.apply("Add", graph.apply("Mul", bits, weight), total)
    return graph.look_up(str(total), hashes, list(forms.values()), int(UNSEEN))


def _list_variants(folded_characters: Iterable[str]) -> str:
    """The content of a character class of all that fold to one of these characters."""
    variants = "".join(folded + get_character_variants(folded) for folded in folded_characters)
    return "".join(each if each.isalnum() else f"\\x{{{ord(each):x}}}" for each in variants)


def _list_bits(forms: list[str]) -> Iterator[tuple[str, Array]]:
    """Patterns that together identify a normal form, each with a mask of the forms that match.

    A character is numbered among those that ``forms`` have at its index. Padding and the end of
    the text are 0, and any other character has all its bits set.
    """
    padding, zero = _list_variants(" "), _list_variants("0")
    length = max(map(len, forms))
    padded = np.array([form.ljust(length) for form in forms]).view(np.uint32)
    first_character = f"[{padding}]*(?:[{zero}]+[^{zero}]|[^{zero}{padding}])"
    for index, code_points in enumerate(padded.reshape(len(forms), length).T):
        alphabet = np.setdiff1d(code_points, ord(" "))
        numbers = np.where(code_points == ord(" "), 0, alphabet.searchsorted(code_points) + 1)
        prefix = f"{first_character}.{{{index - 1}}}" if index else f"[{padding}]*[{zero}]*"
        for bit in range((len(alphabet) + 1).bit_length()):
            is_clear = (np.arange(1, len(alphabet) + 1) >> bit) % 2 == 0
            excluded = _list_variants(map(chr, alphabet[is_clear])) + ("" if index else zero)
            yield f"{prefix}[^{padding}{excluded}].*", (numbers >> bit) % 2
    yield f"{first_character}.{{{length - 1},}}[^{padding}].*", np.zeros(len(forms), bool)
    yield f"[{padding}]*", np.array([form == BLANK_FORM for form in forms])
