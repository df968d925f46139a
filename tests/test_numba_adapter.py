"""The contract between `numba_adapter` and the private API of the installed Numba."""

import ctypes

import numba
import numpy as np
from kernel_packages import run_script, write_files
from numba.extending import intrinsic

from hornbeam.runtime import numba_adapter


class MemoryCache(numba_adapter.OverloadCache):
    def __init__(self):
        self.payloads, self.hit_count = {}, 0

    def load_overload(self, signature, context):
        self.cpu = numba_adapter.describe_cpu(context)
        if signature not in self.payloads:
            return None
        self.hit_count += 1
        return numba_adapter.deserialize_result(self.payloads[signature], context)

    def save_overload(self, signature, result):
        assert numba_adapter.describe_cpu(result.target_context) == self.cpu
        self.payloads[signature] = numba_adapter.serialize_result(result)


def double(value):
    return 2 * value


def test_dispatcher_saves_and_loads_through_the_cache():
    cache = MemoryCache()
    for expected_hit_count in (0, 1):
        dispatcher = numba.njit(double)
        numba_adapter.set_cache(dispatcher, cache)
        assert (dispatcher(3), cache.hit_count) == (6, expected_hit_count)
    assert [type(part) for part in cache.cpu] == [str] * 3


def test_callback_saves_and_loads_through_the_cache():
    cache, prototype = MemoryCache(), ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    for expected_hit_count in (0, 1):
        callback = numba_adapter.compile_callback(double, numba.int64(numba.int64), {}, cache)
        assert (prototype(callback.address)(3), cache.hit_count) == (6, expected_hit_count)


def test_result_with_an_address_is_not_serialized():
    cache, large_array = MemoryCache(), np.ones(200_000)
    dispatcher = numba.njit(lambda index: large_array[index])
    numba_adapter.set_cache(dispatcher, cache)
    assert dispatcher(1) == 1
    assert list(cache.payloads.values()) == [None]


def test_components_hold_the_python_function():
    assert double in numba_adapter.get_components(numba.njit(double))
    assert double in numba_adapter.get_components(intrinsic(double))
    assert numba_adapter.get_components(object()) is None


def test_results_of_different_processes_link_into_one(tmp_path):
    """Closures differ only in their symbol's counter, and ``count_items`` needs Numba's runtime."""
    module = """
        import numba, numpy as np
        from hornbeam.runtime import jit, numba_adapter

        def make_adder(step):
            @jit.kernel
            def add(value):
                return value + step
            return add

        @numba.njit
        def count_items(array):
            return len(array)

        numba_adapter.set_cache(count_items, jit._DiskCache(count_items.py_func, {}))
    """
    write_files(tmp_path, {"sample.py": module})
    for step in (1, 2):
        script = f"from sample import *; print(make_adder({step})(0), count_items(np.ones(3)))"
        assert run_script(tmp_path, script) == (f"{step} 3", True)
    script = """
        from sample import *
        add_one, add_two = make_adder(1), make_adder(2)
        print(add_one(0), add_two(0), count_items(np.ones(3)))
        print(numba.njit(lambda value: (add_one(value), add_two(value)))(0))
    """
    assert run_script(tmp_path, script) == ("1 2 3\n(1, 2)", False)
