"""The `torch.compile` back end. docs/guide/torch.md is its manual."""

from loopcast.torch._backend import backend
from loopcast.torch._report import AtenCall, Report, report

__all__ = ["AtenCall", "Report", "backend", "report"]
