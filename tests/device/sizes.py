from hornbeam.runtime.cuda import SIMULATED


def size(small, full):
    """``small`` on the simulator, which runs kernels as plain Python, and ``full`` on a GPU."""
    return small if SIMULATED else full
