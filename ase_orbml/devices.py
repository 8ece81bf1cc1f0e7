"""The one check of every `device` option."""

import os

import torch


def simulated() -> bool:
    """Whether the GPU's kernels are to run in `kernels/gpu/simulator.py`, on tensors in main memory."""
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def torch_device(device: str) -> str:
    """Where the tensors of a resolved device's kernels lie. The simulator's are in main memory."""
    return "cpu" if simulated() else device


def resolve_device(device: str | torch.device, *, kernels: bool = False, portable: bool = False) -> str:
    """The name of one definite device that is present.

    Plain "cuda" means whichever GPU is torch's current one at each use. It becomes "cuda:N" here, so
    resolve it once and keep the result.

    Args:
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
        kernels: the work is the coupling kernels, for which their simulator stands in for a GPU.
        portable: the work is plain single-precision PyTorch, so another accelerator, such as "mps", will do.

    Returns:
        "cpu", "cuda:N", or the other accelerator's name.

    Raises:
        ValueError: the device is unknown or absent.

    Examples:
        >>> resolve_device("cpu")
        'cpu'
    """
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    well_formed = index.isdecimal() or not colon
    if well_formed and kind == "cpu":
        return "cpu"
    if well_formed and kind == "cuda":
        return _gpu(name, int(index) if colon else None, kernels and simulated())
    if well_formed and portable and _is_accelerator(kind, int(index or 0)):
        return name
    raise ValueError(f'device={device!r} cannot be used: give "cpu", "cuda", "cuda:N" or "auto"')


def _gpu(name: str, index: int | None, pretended: bool) -> str:
    count = torch.cuda.device_count()
    if (index or 0) >= count and not pretended:
        raise ValueError(f'device {name!r} is not available: PyTorch sees {count} CUDA GPUs. Use "cpu"')
    if index is None:
        index = torch.cuda.current_device() if count else 0
    return f"cuda:{index}"


def _is_accelerator(kind: str, index: int) -> bool:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return accelerator is not None and accelerator.type == kind and index < torch.accelerator.device_count()
