"""Where a model's weights are, and what that says of its use of a GPU. It reads no value, and starts no device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pipeinstr.common import gpus
from pipeinstr.model.evidence import Evidence, FullPrecision, NeverMoved, Offloaded

GPU_TYPES = ("cuda", "xpu", "mps")
_OFF_THE_GPU = ("cpu", "disk")  # in an `hf_device_map`
_LARGE = 1_000_000  # weights. A smaller model may gain nothing from a GPU, or from its tensor cores
# cuDNN uses TF32 by default, and a convolution computes far more for each weight than a linear layer does.
_MUCH_IN_CUDNN = 0.03


@dataclass(frozen=True, slots=True)
class Weights:
    count: int = 0
    device: Any = None  # that holds most of them
    dtype: str = ""  # of most of those
    in_cudnn: int = 0  # of convolutions and recurrent layers
    is_quantized: bool = False
    is_offloaded: bool = False  # they rest off the GPU on which it runs
    runs_elsewhere: bool = False  # its tensors are on some device, so it may not compute where its weights rest

    @property
    def cpu_dtype(self) -> str:
        """Empty unless it computes on the CPU."""
        is_on_cpu = self.device is not None and self.device.type == "cpu"
        return self.dtype if is_on_cpu and not (self.runs_elsewhere or self.is_offloaded) else ""


def weights_of(module: Any, tensors: Iterable[Any]) -> Weights:
    """`tensors` are those that a call took and gave. An offloading hook has put the weights back by then."""
    sizes: Counter[tuple[Any, str]] = Counter()
    in_cudnn = 0
    for name, parameter in module.named_parameters():
        sizes[parameter.device, str(parameter.dtype).removeprefix("torch.")] += parameter.numel()
        if (parameter.ndim > 2 and name.endswith("weight")) or "weight_hh_l" in name:
            in_cudnn += parameter.numel()
    if not sizes:
        return Weights()
    device, dtype = max(sizes, key=sizes.__getitem__)
    types_used = {tensor.device.type for tensor in tensors}
    rests_on_host = device.type == "cpu" and not types_used.isdisjoint(GPU_TYPES)
    return Weights(
        count=sizes.total(),
        device=device,
        dtype=dtype,
        in_cudnn=in_cudnn,
        is_quantized=any(type(layer).__module__.startswith("torch.ao") for layer in module.modules()),
        is_offloaded=rests_on_host or _is_offloaded_by_accelerate(module),
        runs_elsewhere=bool(types_used - {"cpu"}),
    )


def gpu_evidence(torch: Any, module: Any, name: str, weights: Weights, results: Iterable[Any]) -> Evidence | None:
    """Call this on the thread of a call that has just returned, while its autocast still holds."""
    if weights.count < _LARGE:
        return None
    if weights.is_offloaded:
        return Offloaded(name)
    if weights.cpu_dtype:
        # torch's own quantized layers run on the CPU alone, so that was a choice.
        return None if weights.is_quantized else _never_moved(torch, name)
    if weights.device.type != "cuda" or weights.dtype != "float32" or not gpus.has_tensor_cores(torch, weights.device):
        return None
    has_tf32 = gpus.has_tf32(torch, weights.device)
    uses_tf32 = has_tf32 and (gpus.is_tf32_on(torch) or weights.in_cudnn >= _MUCH_IN_CUDNN * weights.count)
    return FullPrecision(name, has_tf32, is_gone=uses_tf32 or _uses_autocast(torch, module, results))


def _never_moved(torch: Any, name: str) -> NeverMoved | None:
    if torch.cuda.is_initialized():
        return NeverMoved(name, NeverMoved.GPU_UNUSED)
    if gpus.has_nvidia_gpu():
        return NeverMoved(name, NeverMoved.GPU_UNUSED if torch.version.cuda else NeverMoved.CPU_BUILD)
    if gpus.is_gpu_asked_for():
        return NeverMoved(name, NeverMoved.GPU_ASKED_FOR)
    return None


def _is_offloaded_by_accelerate(module: Any) -> bool:
    """Its hooks may give the result back on the CPU, so the tensors do not tell."""
    places = [str(place) for place in vars(module).get("hf_device_map", {}).values()]
    if any(place in _OFF_THE_GPU for place in places):
        return not all(place in _OFF_THE_GPU for place in places)
    for layer in module.modules():
        hook = vars(layer).get("_hf_hook")
        if getattr(hook, "offload", False) and str(getattr(hook, "execution_device", "cpu")) not in ("cpu", "None"):
            return True
    return False


def _uses_autocast(torch: Any, module: Any, results: Iterable[Any]) -> bool:
    """Around the call, or inside it. With no argument, every version of torch answers for CUDA."""
    if torch.is_autocast_enabled() or any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in results):
        return True
    forward = vars(module).get("forward") or getattr(type(module), "forward", None)
    code = getattr(forward, "__code__", None)
    return code is not None and any("autocast" in name for name in (code.co_name, *code.co_names))
