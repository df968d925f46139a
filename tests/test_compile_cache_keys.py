"""The key of a cache entry changes with everything that changes machine code. Nothing compiles."""

import dis
import importlib
import pkgutil
import sys

import numba
import numpy as np
import pytest
from kernel_packages import write_files

import hornbeam
from hornbeam.runtime import numba_adapter
from hornbeam.runtime.compile_cache import entries, sources
from hornbeam.runtime.compile_cache.entries import compute_key
from hornbeam.runtime.compile_cache.store import Store
from hornbeam.runtime.compile_cache.values import list_global_names
from hornbeam.runtime.jit import Task, cached_binary
from hornbeam.runtime.struct import StructType

MAIN = "from hornbeam.runtime.jit import helper\n{}\n@helper\ndef compute(): return {}\n"


@pytest.fixture
def import_main(tmp_path, monkeypatch):
    """A function that writes files into the package ``sample`` and imports it again."""

    def unload_package():
        for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
            del sys.modules[name]

    def import_main(files):
        unload_package()
        write_files(tmp_path / "sample", files)
        importlib.invalidate_caches()
        return importlib.import_module("sample.inner.main")

    write_files(tmp_path / "sample", {"__init__.py": "", "inner/__init__.py": ""})
    store = Store(str(tmp_path / "cache"))
    for module in (entries, sources):
        monkeypatch.setattr(module, "get_store", lambda: store)
    monkeypatch.setattr(entries, "_has_modified_globals", False)
    monkeypatch.setattr(entries, "_used_settings", set())
    monkeypatch.setattr(sources, "_scanned_names", {})
    monkeypatch.setattr(sources, "_sources", {})
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_main
    unload_package()


@pytest.mark.parametrize(
    "statement",
    [
        "from sample.leaf import VALUE",
        "from sample.leaf import *",
        "from sample import other, leaf",
        "from sample import (\n    other,\n    leaf as renamed,\n)",
        "import os, sample.leaf",
        "import sample.leaf as renamed",
        "from .. import leaf",
        "from ..leaf import VALUE",
        "from ..exports import VALUE",
        "from . import sibling",
        "def load():\n    from sample.leaf import VALUE",
        "try:\n    import sample.leaf\nexcept ImportError:\n    pass",
        "TYPE_CHECKING = False\nif TYPE_CHECKING:\n    pass\nelse:\n    import sample.leaf",
    ],
)
def test_key_covers_imported_sources(import_main, statement):
    files = {
        "inner/main.py": MAIN.format(statement, 1),
        "inner/sibling.py": "from ..leaf import VALUE",
        "exports/__init__.py": "from ..leaf import VALUE",
        "leaf.py": "VALUE = 1",
        "other.py": "",
        "unrelated.py": "",
    }
    changes = [files, {"unrelated.py": "VALUE = 2"}, {"leaf.py": "VALUE = 2"}]
    original, unrelated, edited = (compute_key((import_main(each).compute,)) for each in changes)
    assert original == unrelated != edited


def test_key_ignores_an_edit_after_import(import_main, tmp_path):
    files = {"inner/main.py": MAIN.format("from .. import leaf", 1), "leaf.py": "VALUE = 1"}
    main = import_main(files)
    write_files(tmp_path / "sample", {"inner/main.py": "invalid syntax", "leaf.py": "VALUE = 2"})
    assert compute_key((main.compute,)) == compute_key((import_main(files).compute,))


def test_key_follows_a_reload(import_main, tmp_path):
    main = import_main({"inner/main.py": MAIN.format("from .. import leaf", 1), "leaf.py": ""})
    original = compute_key((main.compute,))
    write_files(tmp_path / "sample", {"leaf.py": "VALUE = 2"})
    importlib.reload(main.leaf)
    assert compute_key((main.compute,)) != original


@pytest.mark.parametrize("expression", ["VALUE", "leaf.VALUE", "get_value()", "sample.leaf.VALUE"])
def test_key_covers_computed_globals(import_main, monkeypatch, expression):
    imports = "import sample.leaf\nfrom .. import leaf\nfrom ..leaf import VALUE, get_value"
    files = {
        "inner/main.py": MAIN.format(imports, expression),
        "leaf.py": "import os\nVALUE = os.environ['SAMPLE']\ndef get_value(): return VALUE",
    }
    keys = []
    for value in "aab":
        monkeypatch.setenv("SAMPLE", value)
        keys.append(compute_key((import_main(files).compute,)))
    assert keys[0] == keys[1] != keys[2]


def test_imports_are_parsed_once_per_content(import_main, monkeypatch):
    files = {"inner/main.py": MAIN.format("", 1)}
    expected = compute_key((import_main(files).compute,))
    monkeypatch.setattr(sources, "_sources", {})
    monkeypatch.delattr(sources, "parse_imports")
    assert compute_key((import_main(files).compute,)) == expected


def make_closure(value):
    return lambda: value


def test_key_covers_closures():
    def list_values():
        scalars = [0, 0.0, -0.0, False, None, "0", np.float32(0), np.int32(0), np.sin, np.cos]
        arrays = [np.zeros(2000), np.eye(1, 2000, 1000)[0], np.zeros((2, 1000))]
        functions = [lambda x: x + 1, lambda x: x + 2, make_closure(1), make_closure(2)]
        return [*scalars, *arrays, *functions, (1, 2), (2, 1), np.float32, np.float64]

    keys, repeated = ([compute_key((make_closure(v),)) for v in list_values()] for _ in range(2))
    assert keys == repeated
    assert len(set(keys)) == len(keys)


def test_key_covers_argument_types():
    array = numba.float64[::1]
    argument_types = [array, array.copy(readonly=True), numba.float64[:], numba.float32[::1]]
    assert len({compute_key((each,)) for each in argument_types}) == len(argument_types)


def test_key_covers_the_layout_of_a_struct():
    struct_type = StructType("sample.Layout", {"count": (0, numba.int64)})
    original = entries.hash_values((struct_type,), memoize=False)
    struct_type.fields = {"count": (1, numba.int64)}
    assert entries.hash_values((struct_type,), memoize=False) != original


@pytest.mark.parametrize(
    ("module", "name"),
    [
        *((numba.config, name) for name in numba_adapter.CODEGEN_SETTINGS),
        *((module, "__version__") for module in (numba, np, numba_adapter.llvmlite)),
        (sys, "version_info"),
    ],
)
def test_key_covers_the_compiler(monkeypatch, module, name):
    original = compute_key(())
    with monkeypatch.context() as patch:
        patch.setattr(module, name, (9, 9))
        changed = compute_key(())
    assert changed != original


def test_binary_is_built_once_per_target(import_main):
    function = make_closure(1)
    assert cached_binary(function, "sm_75", lambda: b"first") == b"first"
    assert cached_binary(function, "sm_75", lambda: b"second") == b"first"
    assert cached_binary(function, "sm_90", lambda: b"third") == b"third"


def test_unhashable_dependency_is_not_cached(import_main):
    function = make_closure(object())
    assert cached_binary(function, "sm_75", lambda: b"first") == b"first"
    assert cached_binary(function, "sm_75", lambda: b"second") == b"second"


def test_nothing_is_saved_after_a_global_changes(import_main):
    files = {"inner/main.py": MAIN.format("VALUE = 1", "VALUE")}
    main = import_main(files)
    assert cached_binary(main.compute, "sm_75", lambda: b"original") == b"original"
    main.VALUE = 2
    assert cached_binary(main.compute, "sm_90", lambda: b"patched") == b"patched"
    assert cached_binary(import_main(files).compute, "sm_90", lambda: b"original") == b"original"


def test_global_names_match_the_disassembler():
    body = ", ".join(f"name_{index}.attribute_{index}" for index in range(300))
    code = eval(f"lambda: ({body})").__code__
    expected = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    assert list_global_names(code) == expected


def test_every_cpu_kernel_is_cacheable():
    functions = set()
    for module in pkgutil.walk_packages(hornbeam.__path__, "hornbeam."):
        if not any(word in module.name for word in ("cuda", "simulator", "device", "__main__")):
            for value in vars(importlib.import_module(module.name)).values():
                if isinstance(value, Task):
                    functions.add(value._function)
                elif numba.extending.is_jitted(value):
                    functions.add(value.py_func)
    assert len({compute_key((function,)) for function in functions}) == len(functions) > 50
