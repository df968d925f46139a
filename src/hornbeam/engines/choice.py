"""The engine that ``device`` asks for. Nothing of CUDA is imported until a GPU is."""

import contextlib
from typing import Any

from hornbeam.engines.cpu.engine import CpuEngine


def engine_for(device: str) -> Any:
    if device == "cpu":
        return CpuEngine
    from hornbeam.engines.cuda.engine import CudaEngine

    return CudaEngine


def exact_device(device: str) -> str:
    """With the card's number, which for plain ``cuda`` depends on the calling thread."""
    if device != "cuda":
        return device
    from hornbeam.runtime.cuda import current_card

    return f"cuda:{current_card()}"


def working_on(device: str) -> contextlib.AbstractContextManager[None]:
    if device == "cpu":
        return contextlib.nullcontext()
    from hornbeam.runtime.cuda import on_card

    return on_card(device)
