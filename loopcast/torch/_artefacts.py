"""What `aot_compile` saves of a compiled function, and how it is loaded."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from loopcast._building.collection import without_collection
from loopcast.codegen.errors import UnsupportedError
from loopcast.torch._overlapping_inputs import OverlapGuard
from loopcast.torch._saving import loading, source_digest
from loopcast.torch._settings import Settings


class CompiledFunction:
    """AOTAutograd's function under its guard. Dynamo pickles the two class methods by name."""

    def __init__(self, traced: Callable[..., Any], settings: Settings, overlaps: OverlapGuard):
        self._traced, self._settings, self._overlaps = traced, settings, overlaps
        self._run = overlaps.guard(traced)

    def __call__(self, *inputs: Any) -> Any:
        return self._run(*inputs)

    @classmethod
    def serialize_compile_artifacts(cls, function: CompiledFunction) -> bytes:
        if function._settings.options.plugins:
            raise UnsupportedError("a function with plug-ins cannot be saved; compile it without")
        if getattr(function._traced, "serialize", None) is None:
            raise UnsupportedError("aot_compile needs AOTAutograd's cache; switch that on again")
        saver = _bundles()
        graphs = saver.serialize_compile_artifacts(saver(function._traced))
        state = pickle.dumps((graphs, function._settings, function._overlaps))
        return source_digest().encode() + state

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> CompiledFunction:
        if not data.startswith(digest := source_digest().encode()):
            raise UnsupportedError("another version of loopcast saved this; compile it again")
        graphs, settings, overlaps = pickle.loads(data[len(digest) :])
        with loading(settings, overlaps), without_collection():
            return cls(_bundles().deserialize_compile_artifacts(graphs), settings, overlaps)


def _bundles() -> Any:
    from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable

    return BundledAOTAutogradSerializableCallable
