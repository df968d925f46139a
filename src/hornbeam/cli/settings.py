"""Model parameters from flags and TOML files, and back to TOML."""

import json
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hornbeam.cli.options import Reading
from hornbeam.errors import ParameterError
from hornbeam.params import PARAMETERS, check_names, parse_params


def scalar(text: Any) -> Any:
    """The number or boolean that text spells, or else the text."""
    for parse in (int, float, {"true": True, "false": False}.__getitem__):
        try:
            return parse(text.strip().lower()) if isinstance(text, str) else text
        except (ValueError, KeyError):
            continue
    return text


def _pairs(name: str, texts: list[str]) -> dict[str, list[Any]]:
    """``a=1,2,b=3`` gives two values to ``a`` and one to ``b``."""
    pairs: dict[str, list[Any]] = {}
    key = None
    for item in ",".join(texts).split(","):
        if "=" in item:
            key, _, item = item.rpartition("=")
        if key is None:
            raise ParameterError(f"{name} takes NAME=VALUE pairs, not {item!r}")
        pairs.setdefault(key.strip(), []).append(scalar(item))
    return pairs


def _from_flag(name: str, texts: list[str]) -> Any:
    """``texts`` has an entry for each time that the flag was given."""
    annotation, first = PARAMETERS[name].type, texts[0]
    if len(texts) == 1 and first.startswith(("[", "{")):
        try:
            return json.loads(first)
        except json.JSONDecodeError as error:
            raise ParameterError(f"{name} starts like JSON, but is not: {error}") from None
    lists = [[item.strip() for item in text.split(",")] for text in texts]
    if name == "interaction_constraints":
        return lists
    if typing.get_origin(annotation) is tuple:
        parse = scalar if float in typing.get_args(annotation) else str
        return [parse(item) for items in lists for item in items]
    if "=" in first:
        pairs = _pairs(name, texts).items()
        return {key: values if len(values) > 1 else values[0] for key, values in pairs}
    if len(texts) > 1:
        raise ParameterError(f"{name} is given more than once")
    return scalar(first)


def _from_file(path: Path) -> dict[str, Any]:
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ParameterError(f"{path} is not TOML in UTF-8: {error}") from None
    settings = {name.replace("-", "_"): value for name, value in written.items()}
    check_names(settings)
    if isinstance(settings.get("special_values"), str):
        settings["special_values"] = str(path.parent / settings["special_values"])
    return settings


def _with_numeric_codes(table: Any) -> Any:
    """TOML and JSON have only text for keys."""
    if not isinstance(table, Mapping):
        return table
    return {
        column: {scalar(code): label for code, label in codes.items()}
        if isinstance(codes, Mapping)
        else codes
        for column, codes in table.items()
    }


def read_settings(flags: Any, reading: Reading) -> tuple[dict[str, Any], list[Path]]:
    """The parameters that the user set, checked, and the files that they came from."""
    files = [flags.config] if flags.config else []
    settings = _from_file(flags.config) if flags.config else {}
    for name in PARAMETERS:
        if (value := getattr(flags, name)) is not None:
            settings[name] = value if isinstance(value, bool) else _from_flag(name, value)
    special = settings.get("special_values")
    if isinstance(special, str):
        from hornbeam.credit import read_special_values

        files.append(Path(special))
        sign = {"point": ".", "comma": ",", None: None}[reading.decimal]
        encoding = reading.get_encoding() or "utf-8"
        special = read_special_values(special, encoding=encoding, decimal=sign)
    settings["special_values"] = _with_numeric_codes(special)
    # The objective may yet come from the target, so this cannot be the last check.
    params = parse_params(settings)
    return {name: getattr(params, name) for name in settings if name in params.given}, files


def with_columns(settings: Mapping[str, Any], find: typing.Callable[[Any], Any]) -> dict[str, Any]:
    """The settings with each column that they name replaced by ``find(column)``."""
    found = dict(settings)
    for name in found.keys() & {"special_values", "monotone_constraints"}:
        found[name] = {find(column): value for column, value in found[name].items()}
    if "categorical_features" in found:
        found["categorical_features"] = list(map(find, found["categorical_features"]))
    if sets := found.get("interaction_constraints"):
        found["interaction_constraints"] = [list(map(find, columns)) for columns in sets]
    return found


def _toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml_value(str(key))} = {_toml_value(each)}" for key, each in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def as_toml(settings: Mapping[str, Any]) -> str:
    return "".join(f"{name} = {_toml_value(value)}\n" for name, value in settings.items())
