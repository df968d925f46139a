"""The files of the compile cache: checksums, failed writes, ownership and eviction."""

import errno
import os

import pytest

from hornbeam.runtime.compile_cache import store as store_module
from hornbeam.runtime.compile_cache.store import Store

KEY, OTHER_KEY = "a" * 64, "b" * 64
only_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")


@pytest.fixture
def store(tmp_path):
    store = Store(str(tmp_path))
    store.write_entry(KEY, b"payload")
    assert store.read_entry(KEY) == b"payload"
    return store


def test_every_truncation_and_changed_byte_is_a_miss(store, tmp_path):
    content = (tmp_path / KEY).read_bytes()
    for index, byte in enumerate(content):
        changed = content[:index] + bytes([byte ^ 1]) + content[index + 1 :]
        for corrupt in (content[:index], changed, content + bytes(index + 1)):
            (tmp_path / KEY).write_bytes(corrupt)
            assert store.read_entry(KEY) is None
    store.write_entry(KEY, b"payload")
    assert store.read_entry(KEY) == b"payload"


def test_renamed_entry_is_a_miss(store, tmp_path):
    (tmp_path / KEY).rename(tmp_path / OTHER_KEY)
    assert store.read_entry(OTHER_KEY) is None


@only_posix
@pytest.mark.parametrize("file_type", ["directory", "fifo", "symlink"])
def test_only_regular_files_are_read(store, tmp_path, file_type):
    target = (tmp_path / KEY).rename(tmp_path / "target")
    creators = {"directory": os.mkdir, "fifo": os.mkfifo, "symlink": lambda p: p.symlink_to(target)}
    creators[file_type](tmp_path / KEY)
    assert store.read_entry(KEY) is None
    store.write_entry(KEY, b"new")
    assert target.read_bytes().endswith(b"payload")
    assert sorted(os.listdir(tmp_path)) == [KEY, "target"]


@pytest.mark.parametrize("operation", ["makedirs", "listdir", "open", "replace"])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_failed_write_keeps_the_old_entry(store, tmp_path, monkeypatch, operation, code):
    def raise_error(*arguments, **options):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, operation, raise_error)
        Store(str(tmp_path)).write_entry(KEY, b"new")
    assert os.listdir(tmp_path) == [KEY]
    assert store.read_entry(KEY) == b"payload"


@only_posix
@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_entry_that_others_can_write_is_replaced(store, tmp_path, mode):
    (tmp_path / KEY).chmod(mode)
    assert store.read_entry(KEY) is None
    assert store.found_untrusted_entry
    umask = os.umask(0)
    try:
        store.write_entry(KEY, b"new")
    finally:
        os.umask(umask)
    assert (tmp_path / KEY).stat().st_mode & 0o777 == 0o644
    assert store.read_entry(KEY) == b"new"


@only_posix
@pytest.mark.parametrize(("owner", "expected"), [(0, b"payload"), (54_321, None)])
def test_entry_must_have_a_trusted_owner(store, monkeypatch, owner, expected):
    real_fstat = os.fstat

    def fstat(descriptor):
        status = real_fstat(descriptor)
        return os.stat_result((*status[:4], owner, *status[5:]))

    monkeypatch.setattr(os, "fstat", fstat)
    assert store.read_entry(KEY) == expected


def test_least_recently_used_entries_are_evicted(tmp_path):
    names = [f"{KEY}.{'0' * 16}.tmp", *(f"{index:064x}" for index in range(9))]
    for age, name in enumerate(["notes.txt", *names]):
        (tmp_path / name).write_bytes(bytes(10_000))
        os.utime(tmp_path / name, (age, age))
    os.utime(tmp_path / names[1], (100, 0))
    Store(str(tmp_path), max_bytes=30_000).write_entry(KEY, b"payload")
    assert set(os.listdir(tmp_path)) == {"notes.txt", names[1], *names[-2:], KEY}


def test_missing_home_directory_disables_the_cache(monkeypatch):
    def raise_error(name):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr(store_module.numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(store_module.platformdirs, "user_cache_dir", raise_error)
    store = store_module.get_store.__wrapped__()
    store.write_entry(KEY, b"payload")
    assert store.read_entry(KEY) is None
    assert not store.is_writable()
