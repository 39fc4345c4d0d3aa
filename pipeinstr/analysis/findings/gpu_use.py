"""A model that leaves a GPU, or its tensor cores, unused. The host knows this without asking the device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.model.evidence import FullPrecision, NeverMoved, Offloaded, ProviderFellBack

ON_CPU = FindingKind("on-cpu", slows_the_model="It runs on the CPU.", likely_saves=0.8)
# Offloading is mostly done for want of memory, so it is not the next step.
_OFFLOADED = replace(ON_CPU, slows_the_model="", likely_saves=0.3)
FULL_PRECISION = FindingKind("full-precision", likely_saves=0.3, trial="tf32")
_WITHOUT_TF32 = replace(FULL_PRECISION, trial="float16")

_WORTH_MOVING_NS = 2_000_000  # for a shorter call, the copies and launches may take as long
# What was seen, and the remedy.
_NEVER_MOVED = {
    NeverMoved.GPU_UNUSED: (
        "this machine has a GPU",
        'If torch.cuda.is_available() and it fits there, move it and its inputs with .to("cuda").',
    ),
    NeverMoved.CPU_BUILD: (
        "this machine has an NVIDIA GPU",
        'This torch was built without CUDA: install one with it, and move the model and its inputs with .to("cuda").',
    ),
    NeverMoved.GPU_ASKED_FOR: (
        "CUDA_VISIBLE_DEVICES names a GPU",
        'Check that torch.cuda.is_available(), and move the model and its inputs with .to("cuda").',
    ),
}


def provider_fell_back(case: Case) -> Iterator[Finding]:
    for root, fallback in case.evidence(ProviderFellBack):
        share = case.inference_share(root)
        seen = (
            f"{fallback.model} runs on the CPU{case.where(root)}, though the provider {fallback.provider} was asked "
            f"for. It takes {case.size(share)}."
        )
        if fallback.is_installed:
            remedy = "That provider failed: onnxruntime's warning says why. Check the GPU's driver and libraries."
        else:
            remedy = "This onnxruntime lacks that provider: on a machine with a GPU, replace it by a build that has it."
        yield case.finding(ON_CPU, root, share, seen, remedy)


def never_moved(case: Case) -> Iterator[Finding]:
    for root, model in case.evidence(NeverMoved):
        share = case.inference_share(root)
        is_long_enough = share * case.pipeline.end_to_end_ns >= _WORTH_MOVING_NS * root.calls
        if share and is_long_enough and model.situation in _NEVER_MOVED:
            though, remedy = _NEVER_MOVED[model.situation]
            seen = f"{model.model} runs on the CPU{case.where(root)}, though {though}. It takes {case.size(share)}."
            yield case.finding(ON_CPU, root, share, seen, remedy)


def offloaded(case: Case) -> Iterator[Finding]:
    for root, model in case.evidence(Offloaded):
        if share := case.inference_share(root):
            seen = (
                f"{model.model} has layers that are kept off the GPU{case.where(root)}, so each call copies them there "
                f"or computes them on the CPU. It takes {case.size(share)}."
            )
            remedy = (
                "If the GPU has room, keep all of it there. Smaller weights, such as quantized ones, may make it fit."
            )
            yield case.finding(_OFFLOADED, root, share, seen, remedy)


def full_precision(case: Case) -> Iterator[Finding]:
    for root, model in case.evidence(FullPrecision):
        share = case.inference_share(root)
        if model.is_gone or not share:
            continue
        seen = (
            f"{model.model} computes in float32{case.where(root)}, which leaves the GPU's tensor cores unused. "
            f"It takes {case.size(share)}."
        )
        change = 'run it under torch.autocast("cuda")'
        if model.has_tf32:
            change = f"set torch.backends.cuda.matmul.allow_tf32 = True, or {change}"
        remedy = f"If its results may change a little, {change}."
        yield case.finding(FULL_PRECISION if model.has_tf32 else _WITHOUT_TF32, root, share, seen, remedy)


RULES = (provider_fell_back, never_moved, offloaded, full_precision)
