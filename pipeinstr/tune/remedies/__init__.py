"""The remedies, one to a file."""

from __future__ import annotations

from pipeinstr.tune.remedies import (
    batch,
    bfloat16,
    channels_last,
    compiling,
    cuda_graphs,
    denormals,
    float16,
    float32,
    inference_mode,
    int8,
    kv_cache,
    onnx_export,
    plain_array,
    tf32,
    threads,
    trim_padding,
)

# In the order in which they are tried and combined: the cheap and likely first.
_FILES = (
    *(float32, denormals, kv_cache, plain_array, trim_padding, batch, inference_mode, threads, channels_last),
    *(int8, bfloat16, onnx_export, compiling),
    *(tf32, float16, cuda_graphs),
)
REMEDIES = {file.REMEDY.code: file.REMEDY for file in _FILES}
