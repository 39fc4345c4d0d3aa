"""What the host knows of its GPUs.

Nothing here starts a driver: `torch.cuda.is_available` would keep a forked child from using CUDA, and so can
`device_count`.
"""

from __future__ import annotations

import os
import re
from typing import Any

from pipeinstr.common.interrupts import ignoring

_DEVICE_FOLDER = "/dev"
_NVIDIA_FILE = r"nvidia[0-9]+"
_FIRST_WITH_TF32 = 8  # Ampere's compute capability
# Some cards of the generation before have no tensor cores, and only their names tell.
_OLDER_WITH_TENSOR_CORES = r"V100|\bT4\b|RTX"


def has_nvidia_gpu() -> bool:
    """Whether the system has one that the user has not hidden."""
    if "CUDA_VISIBLE_DEVICES" in os.environ and not is_gpu_asked_for():
        return False
    with ignoring(OSError):
        return any(re.fullmatch(_NVIDIA_FILE, name) for name in os.listdir(_DEVICE_FOLDER))
    return False


def is_gpu_asked_for() -> bool:
    """CUDA reads the list up to its first entry that is no device, so "" and "-1" hide all."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip()
    return first.isdigit() or first.startswith(("GPU-", "MIG-"))


def has_tf32(torch: Any, device: Any) -> bool:
    properties = _nvidia_properties(torch, device)
    return properties is not None and properties.major >= _FIRST_WITH_TF32


def has_tensor_cores(torch: Any, device: Any) -> bool:
    properties = _nvidia_properties(torch, device)
    if properties is None:
        return False
    return properties.major >= _FIRST_WITH_TF32 or bool(re.search(_OLDER_WITH_TENSOR_CORES, properties.name))


def is_tf32_on(torch: Any) -> bool:
    """For matrix products. Where torch has `fp32_precision`, reading the older `allow_tf32` can raise."""
    if os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1":
        return True
    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


def _nvidia_properties(torch: Any, device: Any) -> Any:
    """None on ROCm, whose numbers mean something else, and where asking would initialise CUDA."""
    if torch.version.hip or not torch.cuda.is_initialized():
        return None
    return torch.cuda.get_device_properties(device)
