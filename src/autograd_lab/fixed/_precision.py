"""The precision that the fixes work in."""

import torch
from torch import Tensor

_ASKS_BY_DEVICE = torch.__version__ >= "2.4"  # compared as versions, not as text


def widen(tensor: Tensor) -> Tensor:
    """Give the tensor in at least float32. One that is wide enough is not copied."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def autocasts(device: torch.device) -> bool:
    """Whether autocast is on for this device."""
    if device.type == "meta":
        return False
    if _ASKS_BY_DEVICE:
        return torch.is_autocast_enabled(device.type)
    return torch.is_autocast_cpu_enabled() if device.type == "cpu" else torch.is_autocast_enabled()
