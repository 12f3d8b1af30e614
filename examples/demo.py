"""Compiles two NumPy functions, shows what they become, checks them and times them."""

import inspect
import re
import sys
import textwrap
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from dequantize import dequantize
from softmax import softmax

ROWS, COLUMNS = 1024, 2048
MOST_LINES, MOST_COLUMNS = 30, 110


def section(title: str, text: str) -> None:
    print(f"\n-- {title}\n{textwrap.indent(text.rstrip(), '   ')}")


def kernel_of(source: str, first_line: str) -> str:
    """The start of the kernel: the helpers before it and the launcher after it are left out."""
    lines = source[source.rindex("\n", 0, source.index(first_line)) + 1 :].split("\n\n")[0]
    kept = [
        line if len(line) <= MOST_COLUMNS else line[: MOST_COLUMNS - 3] + "..."
        for line in lines.splitlines()
    ]
    if len(kept) > MOST_LINES + 1:
        kept[MOST_LINES:] = [f"... and {len(kept) - MOST_LINES} more lines"]
    return "\n".join(kept)


def casts_in(stage: str) -> dict[str, str]:
    """For each line that changes a dtype, the change."""
    dtypes = dict(re.findall(r"(\w+): (\w+)", stage))
    return {
        line: f"{dtypes[source]} to {dtype}"
        for line, dtype, source in re.findall(r"(\w+: (\w+).* = cast\((\w+)\))", stage)
        if dtypes[source] != dtype
    }


def show_casts(graph: str, ir: str) -> None:
    """The graph has the casts that the user wrote. Dtype unification inserted the others."""
    written, casts = list(casts_in(graph).values()), casts_in(ir)
    lines = []
    for line in textwrap.dedent(ir[ir.index("  kernel ") : ir.rindex("}")]).splitlines():
        if (change := casts.get(line.strip(), "")) in written:
            written.remove(change)
            line = f"{line:40}    written:  {change}"
        elif change:
            line = f"{line:40}<-- inserted: {change}"
        if not line.lstrip().startswith("at "):
            lines.append(line)
    section("Loop IR" + ("" if casts else ", which needs no casts"), "\n".join(lines))


def seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=15))


def present(compiled: Any, args: tuple[np.ndarray, ...], tolerance: float) -> None:
    """`tolerance` is relative. Zero asks for the same bits."""
    name, plain = compiled.__name__, compiled.__wrapped__
    print(f"\n==== {name}({', '.join(f'{a.dtype}{list(a.shape)}' for a in args)})")
    section("Python", inspect.getsource(plain))
    cpp, triton = (compiled.lower(*args, backend=backend) for backend in ("cpp", "triton"))
    show_casts(cpp.stage("graph"), cpp.stage("ir"))
    section("C++", kernel_of(cpp.source, f" {name}_kernel("))
    section("OpenMP", "".join(re.findall("#pragma omp parallel.*", cpp.source)[:1]) or "One thread")
    section("Triton", kernel_of(triton.source, "@triton.jit"))

    result, expected = compiled(*args), plain(*args)
    if tolerance:
        np.testing.assert_allclose(result, expected, rtol=tolerance, strict=True)
        verdict = f"agrees with NumPy to {np.max(np.abs(result / expected - 1)):.1e}"
    elif (result.dtype, result.tobytes()) == (expected.dtype, expected.tobytes()):
        verdict = "has the same bits as NumPy's"
    else:
        sys.exit(f"{name} differs from NumPy")
    theirs, ours = seconds(lambda: plain(*args)), seconds(lambda: compiled(*args))
    times = f"NumPy {theirs * 1e3:.2f} ms, loopcast {ours * 1e3:.2f} ms"
    section("Result", f"The result {verdict}.\n{times}: {theirs / ours:.1f}x the speed of NumPy.")


def main() -> None:
    rng = np.random.default_rng(0)
    acc = rng.integers(-50_000, 50_000, (ROWS, COLUMNS), np.int32)
    scale = rng.uniform(0.001, 0.01, (ROWS, 1)).astype(np.float16)
    bias = rng.standard_normal(COLUMNS).astype(np.float16)
    present(dequantize, (acc, scale, bias), tolerance=0)
    present(softmax, (rng.standard_normal((ROWS, COLUMNS), np.float32),), tolerance=1e-6)
    print("\nFor a whole source file, or any other stage:")
    print("   .venv/bin/loopcast show examples/softmax.py:softmax --args 'f32[n,m]'")


if __name__ == "__main__":
    main()
