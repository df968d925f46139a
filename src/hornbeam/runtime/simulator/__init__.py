"""GPU code run on the CPU, for tests. It is used only with ``NUMBA_ENABLE_CUDASIM=1``."""
