"""Exports a function, and calls it from a C program that is written from its header alone."""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from loopcast._signature import Argument
from loopcast.backends.cpu import processor
from loopcast.cli import main
from loopcast.cli._signature import parse_signature
from support.tools import require_program

HERE = Path(__file__).parent
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
OK, BAD_SIZE, BAD_VALUE, BAD_INDEX, BAD_POINTER, OVERLAP, NO_MEMORY, BAD_CPU = range(8)


class Command(NamedTuple):
    status: int
    out: str
    err: str


def export(function, signature, folder, *options):
    """`function` is FILE.py:FUNC, FILE.pt2, or a name in functions.py."""
    path = (
        function
        if ":" in function or function.endswith(".pt2")
        else f"{HERE / 'functions.py'}:{function}"
    )
    signature = "" if path.endswith(".pt2") else signature
    argv = ["loopcast", "export", path, "--args", signature, "-o", str(folder), *options]
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", argv),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return Command(stop.value.code, out.getvalue(), err.getvalue())


def exported(function, signature, folder, *options, warning=""):
    """The header, the source and the library, for a target that this processor runs."""
    require_program("g++")
    if "--target" not in options and len(processor.runnable_targets()) == 1:
        options = (*options, "--target", "native")
    done = export(function, signature, folder, *options)
    assert (done.status, bool(done.err)) == (0, bool(warning)) and warning in done.err, done.err
    return [Path(line) for line in done.out.splitlines()]


def run(*command, **options):
    environment = os.environ | {"ASAN_OPTIONS": "allocator_may_return_null=1"}
    done = subprocess.run(command, capture_output=True, env=environment, timeout=600, **options)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout


def documented_flags(source):
    return source.read_text().splitlines()[1].removeprefix("// Build with: ").split()


def build(caller, exports, *flags, sanitized=False, compilers=("gcc", "g++")):
    """A C99 program, linked to the libraries, or else to their sources under the sanitizers."""
    c, cpp = map(require_program, compilers)
    folder = exports[0][0].parent
    command = [c, "-std=c99", *STRICT, *flags, f"-I{folder}", caller, "-o", folder / "caller"]
    for _, source, library, *_ in exports:
        if sanitized:
            built = source.with_suffix(".o")
            run(
                cpp,
                *documented_flags(source),
                *SANITIZERS,
                f"-I{folder}",
                "-O1",
                "-c",
                source,
                "-o",
                built,
            )
            command += [built, *SANITIZERS, "-fopenmp", "-lm", "-lstdc++"]
        else:
            command += [library, f"-Wl,-rpath,{library.parent}"]
    run(*command)
    return folder / "caller"


# Each array has a block of exactly its size, so that AddressSanitizer sees any access beyond it.
_CALLER = """
#include <stdio.h>
#include <stdlib.h>
#include "{header}"

static size_t get(void *to, size_t bytes) {{ return bytes ? fread(to, 1, bytes, stdin) : 0; }}
static void *block(int64_t bytes) {{ return bytes ? malloc((size_t)bytes) : NULL; }}
static void put(const void *from, int64_t bytes) {{
  fwrite(&bytes, 8, 1, stdout);
  if (bytes) fwrite(from, 1, (size_t)bytes, stdout);
}}

int main(void) {{
  while (getchar() != EOF) {{
    int64_t status;
    {body}
  }}
  return 0;
}}
"""


class Outcome(NamedTuple):
    status: int
    message: str
    # The array arguments after the call, and the results.
    arrays: list
    results: list


class Library:
    def __init__(self, function, signature, folder, *options, warning="", **how):
        self.files = exported(function, signature, folder, *options, warning=warning)
        self.types = [x for x in parse_signature(signature).values if isinstance(x, Argument)]
        self.header = self.files[0].read_text()
        prefix, listed = re.search(r"int (\w+)_run\((.*?)\);", self.header, re.DOTALL).groups()
        self.parameters = re.findall(r"(const )?(\w+) (\*?)(\w+)", listed)
        self.results = re.findall(r"// +(\w+) +result: (one )?(\w+)", self.header)
        (folder / "caller.c").write_text(
            _CALLER.format(header=self.files[0].name, body="\n    ".join(self._body(prefix)))
        )
        self.program = build(folder / "caller.c", [self.files], **how)

    def _body(self, prefix):
        results = [name for name, _, _ in self.results]
        numbers = [name for _, _, star, name in self.parameters if not star]
        arrays = [name for _, _, star, name in self.parameters if star]
        for _, kind, star, name in self.parameters:
            if not star:
                yield f"{kind} {name}; get(&{name}, sizeof {name});"
                continue
            yield f"{kind} *{name} = NULL; int64_t {name}bytes = sizeof *{name};"
            if name not in results:
                yield f"get(&{name}bytes, 8); {name} = block({name}bytes);"
                yield f"get({name}, (size_t){name}bytes);"
        yield from (f"{name}bytes *= 2;" for name, _, dtype in self.results if "complex" in dtype)
        shaped = [name for name, one, _ in self.results if not one]
        for name in results:
            yield f"int64_t {name}shape[9] = {{-1, -1, -1, -1, -1, -1, -1, -1, -1}};"
        yield f"status = {prefix}_shapes({', '.join(numbers + [f'{n}shape' for n in shaped])});"
        for name in results:
            yield f"for (int d = 0; {name}shape[d] >= 0; d++) {name}bytes *= {name}shape[d];"
            yield f"{name} = block({name}bytes);"
        everything = ", ".join(name for *_, name in self.parameters)
        yield f"int64_t again = {prefix}_run({everything});"
        yield "if (status && status != again) return 1;"
        yield f"put(&again, 8); put({prefix}_error(), 200 * (again != 0));"
        yield from (f"put({name}shape, 72);" for name in results)
        yield from (f"put({name}, {name}bytes); free({name});" for name in arrays)
        yield "(void)get; (void)block;"

    def __call__(self, *calls):
        """Each call is a tuple of the arguments that are not literals."""
        stream = io.BytesIO(run(self.program, input=b"".join(map(self._encoded, calls))))

        def take():
            return stream.read(int.from_bytes(stream.read(8), sys.byteorder))

        outcomes = []
        for call in calls:
            status, message = take(), take().partition(b"\0")[0].decode(errors="replace")
            status = int.from_bytes(status, sys.byteorder)
            shapes = [[n for n in np.frombuffer(take(), np.int64) if n >= 0] for _ in self.results]
            given = [x for x, t in zip(call, self.types, strict=True) if t.shape is not None]
            arrays = [np.frombuffer(take(), x.dtype).reshape(x.shape) for x in given]
            results = [
                np.frombuffer(take(), dtype).reshape(shape)
                for (_, _, dtype), shape in zip(self.results, shapes, strict=True)
            ]
            outcomes.append(Outcome(status, message, arrays, results))
        return outcomes

    def _encoded(self, call):
        sizes, parts = {}, []
        for value, kind in zip(call, self.types, strict=True):
            data = np.asarray(value, kind.dtype.numpy).tobytes()
            if kind.shape is not None:
                pairs = zip(kind.shape, value.shape, strict=True)
                sizes |= {name: size for name, size in pairs if isinstance(name, str)}
                parts.append(np.int64(len(data)).tobytes())
            parts.append(data)
        return b"".join([b".", np.array(list(sizes.values()), np.int64).tobytes(), *parts])
