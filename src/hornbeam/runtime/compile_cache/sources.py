"""Hashes of source files as they were imported, and the import graph between them."""

import ast
import functools
import hashlib
import json
import os
import sys
from collections.abc import Iterable

from hornbeam.runtime.compile_cache.store import get_store

# The number of leading dots, the module name, and the names after ``from ... import``.
Import = tuple[int, str, list[str]]

_PACKAGE_SUFFIX = os.sep + "__init__.py"


class UncacheableError(Exception):
    """A dependency of a compilation cannot be hashed, so its result must not be cached."""


def parse_imports(text: bytes) -> list[Import]:
    """List every import statement in ``text``, at any depth, except under ``TYPE_CHECKING``."""
    imports: list[Import] = []
    nodes: list[ast.AST] = [ast.parse(text)]
    for node in nodes:
        match node:
            case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                nodes += node.orelse
            case _:
                nodes += ast.iter_child_nodes(node)
        if isinstance(node, ast.ImportFrom):
            imports.append((node.level, node.module or "", [alias.name for alias in node.names]))
        elif isinstance(node, ast.Import):
            # ``import a.b`` gives access to the attributes of both ``a`` and ``a.b``.
            for alias in node.names:
                parts = alias.name.split(".")
                imports += [(0, ".".join(parts[: index + 1]), []) for index in range(len(parts))]
    return imports


class _Source:
    """A snapshot of a module's source file. ``text`` is None if there is no readable one."""

    def __init__(self, name: str, path: str, spec: object = None) -> None:
        self.name, self.spec = name, spec
        self.is_package = path.endswith(_PACKAGE_SUFFIX)
        self.text: bytes | None = None
        if path.endswith(".py"):
            try:
                with open(path, "rb", buffering=0) as file:
                    self.text = file.readall()
            except OSError:
                pass

    @functools.cached_property
    def digest(self) -> str:
        if self.text is None:
            raise UncacheableError(f"module {self.name} has no readable source file")
        return hashlib.sha256(self.text).hexdigest()

    def _load_imports(self) -> list[Import]:
        """Parsing would dominate a warm start, so the result is cached by content."""
        parser_digest = _sources[__name__].digest
        key = hashlib.sha256(f"imports {parser_digest} {self.digest}".encode()).hexdigest()
        if (payload := get_store().read_entry(key)) is not None:
            return json.loads(payload.decode())
        try:
            imports = parse_imports(self.text or b"")
        except (SyntaxError, ValueError) as error:
            raise UncacheableError(f"module {self.name} cannot be parsed: {error}") from error
        get_store().write_entry(key, json.dumps(imports).encode())
        return imports

    @functools.cached_property
    def imported_modules(self) -> set[str]:
        """The absolute names of the modules that it imports from Hornbeam or its own package."""
        package_parts = self.name.split(".")[: None if self.is_package else -1]
        followed_packages = {"hornbeam", get_top_level_name(self.name)}
        modules = set()
        for level, module, names in self._load_imports():
            if level:
                base_parts = package_parts[: len(package_parts) - level + 1]
                module = ".".join([*base_parts, module] if module else base_parts)
            if get_top_level_name(module) not in followed_packages:
                continue
            path = _find_source_path(module)
            if path:
                modules.add(module)
            if not path or path.endswith(_PACKAGE_SUFFIX):
                submodules = (f"{module}.{name}" for name in names)
                modules.update(filter(_find_source_path, submodules))
        return modules


_sources: dict[str, _Source] = {}
# For each top-level package, the names in `sys.modules` that have been checked for membership.
_scanned_names: dict[str, set[str]] = {}


def get_top_level_name(module_name: str) -> str:
    return module_name.partition(".")[0]


def _find_source_path(module_name: str) -> str | None:
    """Locate a module of an imported package without importing the module."""
    if module_name in sys.modules:
        return getattr(sys.modules[module_name], "__file__", None)
    package, *parts = module_name.split(".")
    for directory in getattr(sys.modules.get(package), "__path__", ()):
        stem = os.path.join(directory, *parts)
        for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
            if os.path.isfile(path):
                return path
    return None


def _get_spec(name: str) -> object:
    """Importing or reloading a module gives it a new ``__spec__``."""
    return getattr(sys.modules.get(name), "__spec__", None)


def _is_recorded(name: str) -> bool:
    return name in _sources and _sources[name].spec is _get_spec(name)


def _get_source(name: str) -> _Source:
    """Return the snapshot of an imported module, or the current file of any other module."""
    is_recorded = _is_recorded(name)
    if not is_recorded or name not in sys.modules:
        source = _Source(name, _find_source_path(name) or "", _get_spec(name))
        if not is_recorded or source.text != _sources[name].text:
            _sources[name] = source
    return _sources[name]


def record_sources(module_name: str) -> None:
    """Snapshot the imported modules of Hornbeam and of the package of ``module_name``.

    It is called while ``module_name`` is being imported. A kernel is compiled at its first call,
    by which time an editor or an upgrade may have replaced the files.
    """
    if _is_recorded(module_name):
        return
    for package in {"hornbeam", get_top_level_name(module_name)}:
        scanned_names = _scanned_names.setdefault(package, set())
        new_names = sys.modules.copy().keys() - scanned_names
        scanned_names |= new_names
        for name in new_names:
            if name.startswith(package) and get_top_level_name(name) == package:
                _get_source(name)
    _get_source(module_name)


def hash_sources(module_names: Iterable[str]) -> dict[str, str]:
    """Map ``module_names`` and their transitive imports, in sorted order, to source digests."""
    _get_source(__name__)
    digests, pending = {}, set(module_names)
    while pending:
        source = _get_source(pending.pop())
        digests[source.name] = source.digest
        pending |= source.imported_modules.difference(digests)
    return dict(sorted(digests.items()))
