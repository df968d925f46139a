"""Structs, launches and cards; and that the shared rules give the CPU's bits."""

import weakref

import numpy as np
import pytest
from device_samples import (
    BRANCH,
    Branch,
    Leaf,
    Samples,
    apply_rules,
    apply_rules_on_cpu,
    read_branch,
    reverse_blocks,
    use_records,
)
from sizes import size

from hornbeam.errors import DeviceError
from hornbeam.runtime.cuda import (
    BLOCK,
    SIMULATED,
    DeviceKernel,
    blocks_for,
    copy_to_device,
    count_cards,
    cuda,
    on_card,
    to_device,
    to_host,
    xp,
)

pytestmark = pytest.mark.filterwarnings("error")
only_simulated = pytest.mark.skipif(not SIMULATED, reason="a GPU would hang or race")


def test_rules_give_the_bits_of_the_cpu():
    rng = np.random.default_rng(0)
    values = np.concatenate(
        [[0.0, -0.0, 800.0, -800.0, np.inf, np.nan], rng.normal(0, 5, size(40, 100_000))]
    )
    keys = rng.integers(-(2**63), 2**63, len(values))
    reals, integers = np.zeros((len(values), 8)), np.zeros((len(values), 2), np.int64)
    arrays = {"values": values, "keys": keys, "reals": reals, "integers": integers}
    on_device = Samples(**{name: to_device(array) for name, array in arrays.items()})
    apply_rules.launch(on_device, blocks_for(len(values)), BLOCK)
    apply_rules_on_cpu(Samples(**arrays))
    np.testing.assert_array_equal(to_host(on_device.reals), reals)
    np.testing.assert_array_equal(to_host(on_device.integers), integers)


def test_a_launch_sees_the_latest_fields_of_nested_structs():
    leaf = Leaf(scale=0.5, count=3, values=to_device(np.arange(4.0)))
    branch = Branch(leaf=leaf, out=xp.zeros(1))

    def result():
        read_branch.launch(branch, 1, 1)
        return to_host(branch.out)[0]

    assert result() == result() == 1.5
    leaf.count = 4
    assert result() == 3
    copy_to_device(leaf.values, np.ones(4))
    assert result() == 2
    branch.leaf = leaf.replace(scale=2.0)
    assert result() == 8


def test_a_launched_struct_is_freed_with_its_arrays():
    branch = Branch(leaf=Leaf(), out=xp.zeros(1))
    read_branch.launch(branch, 1, 1)
    left = weakref.ref(branch)
    del branch
    assert left() is None


def test_records_can_be_views_of_one_buffer():
    nodes = np.zeros(2, BRANCH)
    nodes["slot"], nodes["gain"] = [2**31 - 1, 7], [0.25, 0.5]
    buffer = to_device(np.concatenate([np.zeros(8, np.uint8), nodes.view(np.uint8)]))
    branch = Branch(out=buffer[:8].view(np.float64), nodes=buffer[8:].view(BRANCH))
    use_records.launch(branch, 1, 1)
    assert to_host(branch.out)[0] == 2.0**32 - 2
    assert to_host(branch.nodes)[1].tolist() == (0.75, -(2**31))


def test_threads_meet_at_barriers_in_helpers():
    values = np.arange(3.0 * BLOCK)
    leaf = Leaf(values=to_device(values))
    reverse_blocks.launch(leaf, 3, BLOCK)
    assert np.array_equal(to_host(leaf.values), values.reshape(3, -1)[:, ::-1].ravel())


def test_host_and_device_arrays_do_not_mix():
    with pytest.raises(TypeError, match=r"Leaf\.values is a host array"):
        read_branch.launch(Branch(leaf=Leaf(values=np.ones(2)), out=xp.zeros(1)), 1, 1)
    with pytest.raises(TypeError, match="holds GPU arrays"):
        apply_rules_on_cpu(Samples(values=xp.zeros(1)))
    with pytest.raises(TypeError, match="holds GPU arrays"):
        _ = Branch(leaf=Leaf(values=xp.zeros(1))).address
    with pytest.raises(TypeError):
        np.asarray(xp.zeros(2))
    with pytest.raises(TypeError):
        xp.zeros(2) + np.zeros(2)
    with pytest.raises(TypeError):
        np.zeros(2) + xp.zeros(2)
    assert isinstance(np.sort(np.exp(np.float64(2) * xp.zeros(2))), xp.ndarray)
    with pytest.raises(TypeError, match="cannot copy"):
        copy_to_device(xp.zeros(2), np.zeros(2, np.float32))


def test_a_launch_that_a_gpu_would_reject_is_refused():
    leaf = Leaf(values=xp.zeros(1))
    with pytest.raises(ValueError, match="cannot run as"):
        reverse_blocks.launch(leaf, 1, 512)
    with pytest.raises(ValueError, match="cannot run as"):
        reverse_blocks.launch(leaf, (1, 2**16), BLOCK)
    with pytest.raises(TypeError, match="takes a Branch"):
        read_branch.launch(leaf, 1, 1)


def test_a_bad_card_number_is_named():
    with pytest.raises(DeviceError, match="there is no cuda:99"), on_card("cuda:99"):
        pass


def test_too_little_memory_is_named():
    with pytest.raises(DeviceError, match="cuda:0 has too little memory"), on_card("cuda:0"):
        xp.empty(2**50, np.uint8)


def test_an_array_on_another_card_is_refused():
    if count_cards() < 2:
        pytest.skip("needs two cards")
    leaf = Leaf(values=xp.zeros(BLOCK))
    with on_card("cuda:1"), pytest.raises(TypeError, match="is on cuda:0"):
        reverse_blocks.launch(leaf, 1, BLOCK)


@only_simulated
def test_the_simulator_shows_a_barrier_that_some_threads_skip():
    @DeviceKernel
    def diverge(leaf: Leaf):
        if cuda.threadIdx.x:
            cuda.syncthreads()

    with pytest.raises(RuntimeError, match="same barrier"):
        diverge.launch(Leaf(), 1, BLOCK)


@only_simulated
def test_the_simulator_shows_a_missing_barrier():
    @DeviceKernel
    def race(leaf: Leaf):
        shared = cuda.shared.array(1, np.float64)
        if cuda.threadIdx.x == 0:
            shared[0] = 1.0
        leaf.values[cuda.grid(1)] = shared[0]

    leaf = Leaf(values=xp.zeros(4 * BLOCK))
    race.launch(leaf, 4, BLOCK)
    assert (to_host(leaf.values) != 1).any()
