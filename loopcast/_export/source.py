"""Prints FUNC.cpp."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast._export import support
from loopcast._export.header import first_line
from loopcast._export.interface import ABI_VERSION, Interface, Parameter, Status, declaration
from loopcast.backends.cpp import toolchain
from loopcast.codegen.targets import CpuTarget

_EXPORTED = 'extern "C" __attribute__((visibility("default"))) ANY_CPU'
# With no exceptions, nothing needs the C++ library.
EXTRA_FLAGS = ("-fno-exceptions", "-Wno-psabi")


def print_source(interface: Interface, target: CpuTarget, definitions: Sequence[str]) -> str:
    """Print the source around `definitions`, which end with the functions `run` and `shapes`."""
    prefix, unsupported = interface.prefix, f'"this processor cannot run {target.name} code"'
    lines = [
        first_line(interface.name, target),
        f"// Build with: {' '.join([*toolchain.flags(target), *EXTRA_FLAGS])}",
        "",
        f"#ifndef __{target.architecture}__",
        f'#error "this was exported for {target.architecture}"',
        "#endif",
        support.DECLARATIONS,
        "",
        "namespace {",
        "",
        support.HELPERS,
        "",
        support.processor_check(target),
        *definitions,
        "",
        "}  // namespace",
        *_entry_point(prefix, "run", interface.of_run),
        *_entry_point(prefix, "shapes", interface.of_shapes),
        "",
        _EXPORTED,
        f"const char *{prefix}_error(void) {{",
        f"  return cpu_is_supported() ? message : {unsupported};",
        "}",
        "",
        _EXPORTED,
        f"int {prefix}_abi_version(void) {{ return {ABI_VERSION}; }}",
    ]
    return "\n".join(lines) + "\n"


def _entry_point(prefix: str, name: str, parameters: Sequence[Parameter]) -> list[str]:
    return [
        "",
        _EXPORTED,
        declaration(f"int {prefix}_{name}", parameters) + " {",
        f"  if (!cpu_is_supported()) return {Status.BAD_CPU.in_c};",
        f"  return {name}({', '.join(parameter.name for parameter in parameters)});",
        "}",
    ]
