"""A directory of immutable entries, each named by its key. No operation raises on an I/O error.

An entry is a SHA-256 checksum followed by the payload. There is no index and no lock: writers of
one key produce equivalent payloads, and the last rename wins.
"""

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys

import numba
import platformdirs

MAX_CACHE_BYTES = 256 * 2**20
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32
_FILE_NAME_PATTERN = r"[0-9a-f]{64}(\.[0-9a-f]{16}\.tmp)?"
# Do not follow a symbolic link or block on a FIFO. Windows has neither flag.
_READ_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    """The checksum covers ``key``, so that a renamed entry is invalid."""
    return hashlib.sha256(key.encode() + payload).digest()


def _open_descriptor(path: str, flags: int) -> int:
    """Open ``path``. A new file is writable only by its owner, whatever the umask."""
    return os.open(path, flags | _READ_FLAGS, 0o644)


class Store:
    """The entries in ``directory``, which is created by the first write."""

    def __init__(self, directory: str, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self.directory, self._max_bytes = directory, max_bytes
        self.found_untrusted_entry = False
        self._has_evicted = False

    @functools.cached_property
    def _trusted_user_ids(self) -> set[int]:
        """Users who can already run code in this process: its own, root, and Hornbeam's owner."""
        return {os.geteuid(), 0, os.stat(__file__).st_uid}

    def _is_trusted(self, status: os.stat_result) -> bool:
        # Windows has access control lists instead of an owner ID and mode bits.
        if sys.platform == "win32":
            return True
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return status.st_uid in self._trusted_user_ids and not is_shared

    def read_entry(self, key: str) -> bytes | None:
        """Return the payload of ``key``, or None if it is missing, corrupt or untrusted."""
        path = os.path.join(self.directory, key)
        try:
            with open(path, "rb", buffering=0, opener=_open_descriptor) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or status.st_size > self._max_bytes:
                    return None
                if not self._is_trusted(status):
                    self.found_untrusted_entry = True
                    return None
                content = file.readall()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return payload if checksum == _compute_checksum(key, payload) else None

    def write_entry(self, key: str, payload: bytes) -> None:
        """Store ``payload`` atomically, or do nothing if the write fails."""
        path = os.path.join(self.directory, key)
        temporary_path = f"{path}.{os.urandom(8).hex()}.tmp"
        try:
            os.makedirs(self.directory, exist_ok=True)
            if not self._has_evicted:
                self._has_evicted = True
                self._evict_entries()
            # No fsync: the checksum detects an entry that a power failure truncates.
            with open(temporary_path, "xb", opener=_open_descriptor) as file:
                file.write(_compute_checksum(key, payload) + payload)
            os.replace(temporary_path, path)
        except OSError:
            pass
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary_path)

    def is_writable(self) -> bool:
        with contextlib.suppress(OSError):
            os.makedirs(self.directory, exist_ok=True)
        return os.path.isdir(self.directory) and os.access(self.directory, os.W_OK)

    def _evict_entries(self) -> None:
        """Delete the least recently used entries and temporary files in excess of the limit."""
        files = []
        for name in os.listdir(self.directory):
            if re.fullmatch(_FILE_NAME_PATTERN, name):
                path = os.path.join(self.directory, name)
                with contextlib.suppress(OSError):
                    status = os.lstat(path)
                    files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
        total_bytes = 0
        for _, size, path in sorted(files, reverse=True):
            total_bytes += max(size, _BLOCK_BYTES)
            if total_bytes > self._max_bytes:
                with contextlib.suppress(OSError):
                    os.unlink(path)


@functools.cache
def get_store() -> Store:
    """Return the store that all of the user's installations share."""
    try:
        root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("hornbeam")
    except RuntimeError:
        # The user has no home directory. Every read and write under this path fails.
        root = os.devnull
    return Store(os.path.abspath(os.path.join(root, "hornbeam-kernels")))
