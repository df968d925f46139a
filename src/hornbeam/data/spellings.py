"""The normal form of a text level, which ignores padding, letter case, width and leading zeros.

Characters are folded one to one, which SQL and ONNX can reproduce. Equivalences that change the
length of a level, such as "ß" and "SS", are enumerated by `list_normal_forms` instead.
"""

import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

# The normal form of text that is all padding. That of text that is all zeros is "".
BLANK_FORM = " "
_INVISIBLE_CHARACTERS = "\u200b\ufeff"
# Word processors and spreadsheets replace these as they are typed.
_PLAIN_PUNCTUATION = dict(zip("‘’“”–—", "''\"\"--", strict=True))
# No character from this code point on has a case or width variant.
_FOLDED_CODE_POINT_LIMIT = 0x20000
_EDGE = r"(-?(?:inf|\d+(?:\.\d+)?(?:e[-+]\d+)?))"
_INTERVAL = re.compile(rf"([(\[]){_EDGE}, {_EDGE}([)\]])", re.ASCII)


def _fold_character(character: str) -> str:
    if character.isspace() or character in _INVISIBLE_CHARACTERS:
        return " "
    character = _PLAIN_PUNCTUATION.get(character, character)
    tag, _, code_point = unicodedata.decomposition(character).partition(" ")
    if tag in ("<wide>", "<narrow>"):
        character = chr(int(code_point, 16))
    upper = character.upper()
    return (upper if len(upper) == 1 else character).lower()[0]


class _FoldingTable(dict[int, str]):
    """A `str.translate` table that is filled on demand."""

    def __missing__(self, code_point: int) -> str:
        folded = self[code_point] = _fold_character(chr(code_point))
        return folded


_FOLDING_TABLE = _FoldingTable()


def _fold_text(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text.lower().strip()
    return text.translate(_FOLDING_TABLE).strip(" ")


def normalize_text(text: str) -> str:
    folded = _fold_text(text)
    return folded.lstrip("0") if folded else BLANK_FORM


def normalize_texts(texts: Sequence[str]) -> Iterable[str]:
    """`normalize_text` of each item, with no Python call per item if all are printable ASCII."""
    joined = "".join(texts)
    if joined.isascii() and joined.isprintable():
        folded = list(map(str.strip, map(str.lower, texts)))
        if all(folded):
            return map(str.lstrip, folded, itertools.repeat("0"))
    return map(normalize_text, texts)


def count_leading_zeros(text: str) -> int:
    folded = _fold_text(text)
    return len(folded) - len(folded.lstrip("0"))


def _list_number_spellings(text: str) -> list[str]:
    number = float(text)
    is_exact_integer = number.is_integer() and abs(number) < 2**53
    return [text, str(int(number)), repr(number)] if is_exact_integer else [text]


def list_normal_forms(category: str | int | float) -> set[str]:
    """The normal forms of all the texts that denote ``category``."""
    if not isinstance(category, str):
        text = str(category)
        spellings = [text] if isinstance(category, bool) else _list_number_spellings(text)
        return set(map(normalize_text, spellings))
    forms = {normalize_text(category)}
    if not category.isascii():
        for text in (category, category.upper(), category.translate(_FOLDING_TABLE)):
            forms.add(normalize_text(unicodedata.normalize("NFC", text)))
            forms.add(normalize_text(unicodedata.normalize("NFD", text)))
    elif category.endswith((")", "]")) and (interval := _INTERVAL.fullmatch(category)):
        opening, left, right, closing = interval.groups()
        edges = itertools.product(_list_number_spellings(left), _list_number_spellings(right))
        forms.update(f"{opening}{low}, {high}{closing}" for low, high in edges)
    for form in [form for form in forms if "ss" in form]:
        starts = itertools.islice((match.start() for match in re.finditer("ss", form)), 4)
        forms.update(f"{form[:start]}ß{form[start + 2 :]}" for start in starts)
        forms.add(form.replace("ss", "ß"))
    return forms


@functools.cache
def _build_variant_index() -> dict[str, str]:
    index: dict[str, str] = defaultdict(str)
    for character in map(chr, range(_FOLDED_CODE_POINT_LIMIT)):
        if (folded := _fold_character(character)) != character:
            index[folded] += character
    return dict(index)


def get_character_variants(folded: str) -> str:
    """The other characters that fold to the character ``folded``."""
    return _build_variant_index().get(folded, "")
