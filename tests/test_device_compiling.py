"""Every GPU kernel becomes machine code for an old card and a new one, with no GPU present."""

import importlib
import re
from pathlib import Path

import pytest

import hornbeam
from hornbeam.rules import losses
from hornbeam.runtime.compile_cache.entries import compute_key

PACKAGE = Path(hornbeam.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if re.search(r"@DeviceKernel|DeviceKernel\(", path.read_text("utf-8"))
]
RULES = [
    rule
    for rule in vars(losses).values()
    if list(getattr(rule, "__annotations__", ()))[:1] == ["y"]
    and list(rule.__annotations__.values())[:-1] == [float] * 3
]


@pytest.fixture(autouse=True)
def _real_compiler():
    pytest.importorskip("numba_cuda")


def check_compiles(kernel):
    from hornbeam.runtime.cuda_compiler import assemble, entry_name

    # It raises if the kernel refers to a value that the compile cache cannot hash.
    compute_key((kernel.function,))
    ptx = kernel.ptx((7, 5))
    # One 64-bit argument, which is all that a launch passes.
    assert re.search(rf"\.entry {entry_name(kernel.function)}\(\s*\.param \.[ub]64[^,]*?\)", ptx)
    # Nothing is linked in, so nothing may allocate or call out.
    assert ".extern .func" not in ptx
    for capability in [(7, 5), (9, 0)]:
        assert assemble(ptx, capability).startswith(b"\x7fELF")


@pytest.mark.parametrize("module", [*MODULES, "device_samples"])
def test_kernels_compile(module):
    from hornbeam.runtime.cuda import DeviceKernel

    importlib.import_module(module)
    kernels = [each for each in DeviceKernel.defined if each.function.__module__ == module]
    assert kernels
    for kernel in kernels:
        check_compiles(kernel)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_the_kernel_made_from_a_rule_compiles(rule):
    from hornbeam.engines.cuda.row_sweeps import gradients_by, sum_of

    check_compiles((sum_of if rule.__annotations__["return"] is float else gradients_by)(rule))


def test_multiplies_and_adds_are_not_fused():
    from device_samples import apply_rules

    ptx = apply_rules.ptx()
    assert "mul.rn.f64" in ptx
    assert not re.search(r"\b(fma\.rn|mul|add|sub)\.f64", ptx)


def test_a_kernel_cannot_set_a_field():
    from device_samples import Leaf

    from hornbeam.runtime.cuda import DeviceKernel

    @DeviceKernel
    def count(leaf: Leaf):
        leaf.count += 1

    with pytest.raises(Exception, match="cannot set the field count"):
        count.ptx()


def test_machine_code_is_kept_on_disk(monkeypatch):
    from device_samples import Branch, read_branch

    from hornbeam.runtime import cuda_compiler

    arguments = read_branch.function, Branch, (256,)
    old, new = (cuda_compiler.compile_binary(*arguments, card) for card in [(7, 5), (9, 0)])
    monkeypatch.delattr(cuda_compiler, "compile_ptx")
    assert old == cuda_compiler.compile_binary(*arguments, (7, 5)) != new
