"""Hashes of the objects that the compiler reads: bytecode, globals, closures and types.

Source files do not determine these. A closure holds arbitrary values, a constant may be computed
from the environment, and Python may have imported an outdated ``.pyc`` file.
"""

import dis
import enum
import functools
import hashlib
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from hornbeam.runtime import numba_adapter
from hornbeam.runtime.compile_cache.sources import UncacheableError, get_top_level_name

# Objects of these packages are identified by name, since the key includes their versions.
_VERSIONED_PACKAGES = sys.stdlib_module_names | {"llvmlite", "numba", "numba_cuda", "numpy"}
_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]
_SCALAR_TYPES = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})


@functools.cache
def _is_versioned(module_name: str | None) -> bool:
    return get_top_level_name(module_name or "") in _VERSIONED_PACKAGES


def _describe_constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        arity = value.co_argcount, value.co_kwonlyargcount
        constants = [_describe_constant(constant) for constant in value.co_consts]
        return value.co_code.hex(), arity, value.co_names, value.co_varnames, constants
    # The iteration order of a set depends on the process's hash seed.
    return {"set": sorted(map(repr, value))} if isinstance(value, frozenset) else value


def _list_code_objects(code: CodeType) -> list[CodeType]:
    """List ``code`` and the code of its nested functions."""
    objects = [code]
    for parent in objects:
        objects += [constant for constant in parent.co_consts if type(constant) is CodeType]
    return objects


def list_global_names(code: CodeType) -> list[str]:
    """List the globals that ``code`` loads. `dis.get_instructions` is too slow for a warm start."""
    opcodes, arguments = code.co_code[::2], code.co_code[1::2]
    names, index = [], -1
    while (index := opcodes.find(_LOAD_GLOBAL, index + 1)) >= 0:
        high_byte = arguments[index - 1] if opcodes[index - 1] == dis.EXTENDED_ARG else 0
        names.append(code.co_names[(high_byte << 8 | arguments[index]) >> 1])
    return names


class _Node:
    """A function, a Numba type or a tuple in the graph of a compilation's dependencies.

    ``digest`` covers everything but the ``references``: functions and types, each a node itself.
    ``module_names`` lists the modules that define the objects in it.
    """

    def __init__(self, value: Any) -> None:
        self.references: list[Any] = []
        self.module_names: set[str] = set()
        self._code_objects: list[CodeType] = []
        self._expanded_modules: set[str] = set()
        if isinstance(value, FunctionType):
            description = self._describe_function(value)
        elif numba_adapter.is_type(value):
            description = self._describe_components(value)
        else:
            description = self._describe_value(value)
        self.digest = hashlib.sha256(repr(description).encode()).hexdigest()

    def _describe_function(self, function: FunctionType) -> Any:
        self._code_objects = _list_code_objects(function.__code__)
        global_names = [name for code in self._code_objects for name in list_global_names(code)]
        self.module_names.add(function.__module__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return (
            function.__module__,
            function.__qualname__,
            _describe_constant(function.__code__),
            [*map(self._describe_value, (cells, function.__defaults__, function.__kwdefaults__))],
            self._describe_namespace(function.__globals__, global_names),
        )

    def _describe_namespace(self, namespace: dict[str, Any], names: list[str]) -> Any:
        names = [name for name in dict.fromkeys(names) if name in namespace]
        return {name: self._describe_value(namespace[name]) for name in names}

    def _describe_module(self, module: ModuleType) -> Any:
        name = module.__name__
        # The second condition ends the recursion between modules that import each other.
        if _is_versioned(name) or name in self._expanded_modules:
            return "module", name
        self._expanded_modules.add(name)
        if getattr(module, "__file__", None):
            self.module_names.add(name)
        attributes = [attribute for code in self._code_objects for attribute in code.co_names]
        return "module", name, self._describe_namespace(vars(module), attributes)

    def _describe_class(self, cls: type) -> Any:
        if _is_versioned(cls.__module__):
            return "class", cls.__module__, cls.__qualname__
        self.module_names.add(cls.__module__)
        # The layout of a named tuple or a `Struct`, and the values of an enumeration.
        layout = [getattr(cls, name, None) for name in ("_fields", "numba_type")]
        if issubclass(cls, enum.Enum):
            layout.append({name: member.value for name, member in cls.__members__.items()})
        return "class", cls.__module__, cls.__qualname__, self._describe_value(layout)

    def _describe_value(self, value: Any) -> Any:
        """Convert ``value`` to built-in types whose ``repr`` is equal in every process."""
        if type(value) in _SCALAR_TYPES:
            return value
        if type(value) in (tuple, list):
            return type(value).__name__, [*map(self._describe_value, value)]
        is_function = type(value) is FunctionType and not _is_versioned(value.__module__)
        if is_function or numba_adapter.is_type(value):
            self.references.append(value)
            return ("reference",)
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, tuple):
            return self._describe_class(type(value)), [*map(self._describe_value, value)]
        if isinstance(value, dict):
            return "dict", [[*map(self._describe_value, pair)] for pair in value.items()]
        if isinstance(value, np.dtype):
            return "dtype", repr(value)
        if isinstance(value, np.ndarray | np.generic):
            content = hashlib.sha256(value.tobytes()).hexdigest()
            return type(value).__name__, repr(value.dtype), value.shape, value.strides, content
        if isinstance(value, enum.Enum):
            return self._describe_class(type(value)), value.name
        if hasattr(value, "__name__") and _is_versioned(getattr(value, "__module__", None)):
            return "callable", value.__module__, getattr(value, "__qualname__", value.__name__)
        return self._describe_components(value)

    def _describe_components(self, value: Any) -> Any:
        components = numba_adapter.get_components(value)
        if components is None:
            raise UncacheableError(f"a value of type {type(value).__qualname__} cannot be hashed")
        return self._describe_class(type(value)), [*map(self._describe_value, components)]


_get_node = functools.cache(_Node)


def hash_values(values: tuple[Any, ...], *, memoize: bool = True) -> tuple[str, set[str]]:
    """Hash ``values`` and every function that they reach, and list the modules that define them.

    With ``memoize``, a function has the globals that it had when it was first hashed.
    """
    nodes, indices = [_Node(values)], dict[Any, int]()
    parts, module_names = [], set()
    for node in nodes:
        edges = [indices.setdefault(reference, len(indices) + 1) for reference in node.references]
        for reference, index in zip(node.references, edges, strict=True):
            if index == len(nodes):
                nodes.append(_get_node(reference) if memoize else _Node(reference))
        parts.append(f"{node.digest} {edges}")
        module_names |= node.module_names
    return hashlib.sha256(" ".join(parts).encode()).hexdigest(), module_names
