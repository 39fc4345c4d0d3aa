"""Lets generation keep the keys and values of earlier tokens."""

from __future__ import annotations

from pipeinstr.tune.keeper import GENERATE, PIPELINE
from pipeinstr.tune.remedy import CPU, GPU, Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.variant import Variant


def settings(replay: Replay) -> list[None]:
    kept, given = replay.kept, replay.samples[0].kwargs
    if kept.kind not in (GENERATE, PIPELINE):
        return []
    config = given.get("generation_config") or getattr(kept.model, "generation_config", None)
    return [None] if given.get("use_cache", getattr(config, "use_cache", None)) is False else []


def apply(variant: Variant, _: None) -> Variant:
    change = variant.change.with_keywords(use_cache="True")
    return variant.but("use_cache=True", keywords=variant.keywords | {"use_cache": True}, change=change)


REMEDY = Remedy("kv-cache", settings, apply, runs_on=(CPU, GPU))
