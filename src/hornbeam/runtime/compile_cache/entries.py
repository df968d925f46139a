"""Cache keys, and the protocol for loading an entry or compiling and saving it."""

import contextlib
import functools
import hashlib
import sys
from typing import Any

import numpy as np

from hornbeam.runtime import numba_adapter
from hornbeam.runtime.compile_cache.sources import UncacheableError, hash_sources
from hornbeam.runtime.compile_cache.store import get_store
from hornbeam.runtime.compile_cache.values import hash_values

# The compiler settings of this process's compilations, and whether a global changed among them.
_used_settings: set[str] = set()
_has_modified_globals = False


def compute_key(dependencies: tuple[Any, ...]) -> str:
    """Hash ``dependencies``, the source files behind them, and the compiler's configuration.

    ``dependencies`` holds the function, its argument types, its options and the target processor.
    No path enters the key. Raises `UncacheableError` if a dependency cannot be hashed.
    """
    values_digest, module_names = hash_values(dependencies)
    parts = (
        values_digest,
        hash_sources({*module_names, "hornbeam.runtime.jit"}),
        sys.implementation.cache_tag,
        tuple(sys.version_info),
        getattr(sys, "abiflags", ""),
        np.__version__,
        numba_adapter.describe_compiler(),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def load_entry(dependencies: tuple[Any, ...]) -> bytes | None:
    """Return the payload that `save_entry` stored for ``dependencies``, if it is valid."""
    try:
        return get_store().read_entry(compute_key(dependencies))
    except UncacheableError:
        return None


def save_entry(dependencies: tuple[Any, ...], payload: bytes) -> None:
    """Store ``payload``, which has just been compiled, unless the key may not describe it.

    Numba compiles a helper once per process and reuses it in later kernels. After a global or a
    setting has changed, a kernel may therefore combine old and new values, and nothing is saved.
    """
    global _has_modified_globals
    with contextlib.suppress(UncacheableError):
        _used_settings.add(numba_adapter.describe_compiler())
        if hash_values(dependencies) != hash_values(dependencies, memoize=False):
            _has_modified_globals = True
        if not _has_modified_globals and len(_used_settings) == 1:
            get_store().write_entry(compute_key(dependencies), payload)


@functools.cache
def announce_compilation() -> None:
    """Explain the delay on standard error, once per process."""
    store = get_store()
    if store.found_untrusted_entry:
        status = f"ignoring the entries in {store.directory} that another user can write"
    elif store.is_writable():
        status = "later runs reuse the result"
    else:
        status = "no cache folder is writable"
    # Standard error may be a file on the same full disk.
    with contextlib.suppress(OSError):
        print(f"hornbeam: compiling for this machine ({status})", file=sys.stderr, flush=True)
