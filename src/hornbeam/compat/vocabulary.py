"""Reads a peer's parameters: its aliases, its loose types, and what we must refuse."""

import difflib
import functools
import numbers
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.errors import ParameterError
from hornbeam.params import Params, parse_params

Settings = dict[str, Any]
_FLAGS = {"true": True, "1": True, "+": True, "false": False, "0": False, "-": False}


def spellings(*entries: str) -> dict[str, str]:
    """From each word of an entry to the first, which is its main name."""
    return {name: names[0] for names in map(str.split, entries) for name in names}


@dataclass(frozen=True)
class Vocabulary:
    """Each key is a parameter's main name, followed by its aliases.

    ``honoured`` and ``lacking`` give defaults, and a lacking parameter may only keep its own.
    ``internal`` ones steer the peer's internals, and ``stray`` ones are ignored by the peer too.
    ``renamed`` gives our name for those that carry over as they are.
    """

    library: str
    honoured: Mapping[str, Any]
    lacking: Mapping[str, Any]
    internal: str
    stray: str
    renamed: Mapping[str, str]

    @functools.cached_property
    def main_names(self) -> dict[str, str]:
        return spellings(*self.honoured, *self.lacking)

    @functools.cached_property
    def defaults(self) -> Settings:
        return {names.split()[0]: value for names, value in self.honoured.items()}

    @functools.cached_property
    def fixed(self) -> Settings:
        return {names.split()[0]: value for names, value in self.lacking.items()}

    def read(self, params: Mapping[str, Any]) -> Settings:
        """What the user set, by main name. That name beats an alias, and a short alias a long."""
        given: Settings = {}
        for name in sorted(params, key=lambda name: (self.main_names.get(name) != name, len(name))):
            if params[name] is None or name in self.internal.split():
                continue
            if name in self.stray.split():
                warnings.warn(f"{name} is not used here, as in {self.library}", stacklevel=3)
                continue
            main = self._main_name(name)
            value = _typed(name, params[name], self.defaults.get(main, self.fixed.get(main)))
            if main in self.fixed:
                if not np.array_equal(value, self.fixed[main]) and listed(value):
                    raise self.refusal(name, value)
            elif main not in given:
                given[main] = value
            elif not np.array_equal(given[main], value):
                warnings.warn(f"{name} is overridden by {main}={given[main]!r}", stacklevel=3)
        return given

    def _main_name(self, name: str) -> str:
        if name not in self.main_names:
            near = difflib.get_close_matches(name, [*self.main_names, *self.internal.split()], 1)
            hint = f": did you mean {near[0]!r}?" if near else ""
            raise ParameterError(f"unknown {self.library} parameter {name!r}{hint}")
        return self.main_names[name]

    def refusal(self, name: str, value: Any, choices: Iterable[str] = ()) -> ParameterError:
        known = ", ".join(choices)
        return ParameterError(
            f"Hornbeam does not have {self.library}'s {name}={value!r:.80}"
            + (f": the choices are {known}" if known else "")
        )

    def choose(self, name: str, value: Any, choices: Mapping[str, Any]) -> Any:
        if not isinstance(value, str) or value not in choices:
            raise self.refusal(name, value, choices)
        return choices[value]

    def parse(self, values: Settings, ours: Settings) -> Params:
        """The renamed ``values`` and then ``ours``, checked. Errors use the peer's names."""
        settings = {own: values[name] for name, own in self.renamed.items()} | ours
        try:
            return parse_params(settings)
        except ParameterError as error:
            theirs = {own: name for name, own in self.renamed.items()}
            message = re.sub(r"\w+", lambda word: theirs.get(word[0], word[0]), str(error))
            raise ParameterError(message) from None


def _typed(name: str, value: Any, default: Any) -> Any:
    """The peers pass every value through text, so "6" is as good as 6."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return int.from_bytes(value.bytes(4))
    if not isinstance(default, numbers.Real):
        return value
    try:
        if isinstance(default, bool):
            return _FLAGS[str(value).lower()]
        if isinstance(default, float):
            return float(value)
        if int(value) == float(value) or isinstance(value, numbers.Integral):
            return int(value)
    except (KeyError, ValueError, TypeError, OverflowError):
        pass
    raise ParameterError(f"{name} cannot be {value!r}: it takes a {type(default).__name__}")


def listed(value: Any) -> list[Any]:
    """A list from a list, a lone item, None, or text with commas and any brackets."""
    if isinstance(value, str):
        return [item.strip() for item in value.strip("()[]").split(",") if item.strip()]
    if isinstance(value, Iterable):
        return list(value)
    return [] if value is None else [value]


def numbers_in(name: str, value: Any, kind: type = float) -> list[Any]:
    try:
        return [kind(item) for item in listed(value)]
    except (ValueError, TypeError):
        raise ParameterError(f"{name} cannot be {value!r}: it takes a list of numbers") from None


def directions_in(value: Any) -> dict[Any, int] | None:
    """Monotone constraints, given by column or one after another."""
    if isinstance(value, Mapping):
        return dict(value)
    return dict(enumerate(numbers_in("monotone_constraints", value, int))) or None


def column_sets_in(value: Any) -> Any:
    """Interaction constraints, given as lists or as their text."""
    if isinstance(value, str):
        lists = re.findall(r"\[([^\[\]]*)\]", value) or listed(value)
        value = [numbers_in("interaction_constraints", each, int) for each in lists]
    return listed(value) or None
