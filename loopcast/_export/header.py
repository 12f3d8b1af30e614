"""Prints FUNC.h, in what C99 and C++ have in common."""

from __future__ import annotations

from collections.abc import Mapping

from loopcast._export.interface import ABI_VERSION, Interface, Parameter, Status, declaration
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.ir.names import comment
from loopcast.codegen.targets import CpuTarget

# In the first line of both sources. A file without it is somebody else's.
MARK = "exported by loopcast"
_MEANINGS = {
    Status.OK: "",
    Status.BAD_SIZE: "A size is negative, too large, or not one that the function takes.",
    Status.BAD_VALUE: "A scalar or an element is not one that the function takes.",
    Status.BAD_INDEX: "An index lies outside its array.",
    Status.BAD_POINTER: "An array that has elements is null, or not aligned for them.",
    Status.OVERLAP: "An array that is written shares memory with another.",
    Status.NO_MEMORY: "The temporary arrays cannot be allocated.",
    Status.BAD_CPU: "This processor lacks the instructions that the library was built for.",
}


def first_line(name: str, target: CpuTarget) -> str:
    return f"// {comment(name)}, {MARK} for {target.name}."


def print_header(
    interface: Interface, target: CpuTarget, shapes: Mapping[Parameter, Shape | None]
) -> str:
    """Print the header. `shapes` has that of each array, or None where no one formula gives it."""
    prefix = interface.prefix
    statuses = "\n".join(
        f"  {f'{status.in_c} = {status.value}' + ',' * (status < max(Status)):26}"
        f"{meaning and '// ' + meaning}".rstrip()
        for status, meaning in _MEANINGS.items()
    )
    width = max((len(parameter.name) for parameter in shapes), default=0)
    arrays = "".join(
        f"//   {parameter.name:{width}}  {_describe(parameter, shape, interface)}\n"
        for parameter, shape in shapes.items()
    )
    if any(parameter.dtype.is_complex for parameter in shapes):
        arrays += "// A complex number is its real part and then its imaginary part.\n"
    return f"""\
{first_line(interface.name, target)}
#ifndef LOOPCAST_EXPORTED_{prefix}_H
#define LOOPCAST_EXPORTED_{prefix}_H

#include <stdbool.h>
#include <stdint.h>

#ifndef LOOPCAST_ABI_VERSION
#define LOOPCAST_ABI_VERSION {ABI_VERSION}
enum {{
{statuses}
}};
#elif LOOPCAST_ABI_VERSION != {ABI_VERSION}
#error "another header was exported for a different version of loopcast's ABI"
#endif

#ifdef __cplusplus
extern "C" {{
#endif

// Runs the function, and returns one of the codes above. The caller owns every array, and each is
// dense and row-major. A float16 or a bfloat16 is its bits.
{arrays}{declaration(f"int {prefix}_run", interface.of_run)};

// Gives the shapes of the results, one int64_t for each dimension, or the code for sizes or scalars
// that {prefix}_run would refuse. A null pointer is passed over.
{declaration(f"int {prefix}_shapes", interface.of_shapes)};

// Why this thread's last failed call failed. The text lasts until its next call.
const char *{prefix}_error(void);

// The LOOPCAST_ABI_VERSION that the library was built with.
int {prefix}_abi_version(void);

#ifdef __cplusplus
}}
#endif

#endif
"""


def _describe(array: Parameter, shape: Shape | None, interface: Interface) -> str:
    role = "result" if array in interface.results else "updated" if array.is_written else "read"
    if shape is None:
        return f"{role}: {array.dtype.numpy}, in the shape that {interface.prefix}_shapes gives"
    extents = ", ".join(extent.render(interface.names.__getitem__) for extent in shape)
    return (
        f"{role}: {array.dtype.numpy}[{extents}]" if shape else f"{role}: one {array.dtype.numpy}"
    )
