"""What differs between libraries when a call is replayed."""

from __future__ import annotations

from pipeinstr.tune import keeper
from pipeinstr.tune.libraries.estimators import Estimator
from pipeinstr.tune.libraries.generate import Generate
from pipeinstr.tune.libraries.library import Library
from pipeinstr.tune.libraries.lists import Encoder, Pipeline
from pipeinstr.tune.libraries.sessions import Session
from pipeinstr.tune.libraries.tensors import Module

_BY_KIND: dict[str, type[Library]] = {
    keeper.MODULE: Module,
    keeper.GENERATE: Generate,
    keeper.PIPELINE: Pipeline,
    keeper.ENCODER: Encoder,
    keeper.SESSION: Session,
    keeper.ESTIMATOR: Estimator,
}


def library_for(kept: keeper.KeptCall) -> Library:
    return _BY_KIND[kept.kind](kept)
