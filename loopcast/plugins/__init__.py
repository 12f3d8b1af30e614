"""For extending loopcast. See docs/guide/plugins.md and docs/guide/backends.md."""

from loopcast._symbolic.own_patterns import Node
from loopcast._symbolic.plugin import Plugin
from loopcast.backends.protocol import Backend, BuildCache, Executable, index_error
from loopcast.backends.scalar import scalar_passes
from loopcast.codegen.errors import BackendError
from loopcast.codegen.pipeline import Pass
from loopcast.plugins._conformance import conformance

__all__ = [
    "Backend",
    "BackendError",
    "BuildCache",
    "Executable",
    "Node",
    "Pass",
    "Plugin",
    "conformance",
    "index_error",
    "scalar_passes",
]
