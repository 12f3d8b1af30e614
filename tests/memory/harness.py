"""Makes `lc.jit` and `lc.kernel` run what they build between guard pages, or under sanitizers."""

import contextlib
import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from loopcast.backends.cpu.pools import Pool
from loopcast.codegen.dtypes import U8
from loopcast.codegen.index import ZERO
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import run_passes
from support.programs import completed

from ..backends.cpp.harness import Driven, Machine

EDGES = ("start", "end")
BUILDERS = ("llvm", "g++", "clang++")


class Watch(NamedTuple):
    """How code is built. A sanitized build also has its temporaries apart."""

    machine: Machine
    is_sanitized: bool = False

    def __str__(self):
        return str(self.machine) + "-sanitized" * self.is_sanitized


def sanitized(target_name):
    return Watch(Machine(target_name, "g++"), is_sanitized=True)


class _OnlyTracedError(Exception):
    pass


class Watcher:
    """Its `build` stands in for the runtime's, and its attributes say how the next call runs."""

    def __init__(self):
        self.watch, self.edge, self.threads = None, "end", 1
        # How many threads the last call really had.
        self.threads_used = 0

    def trace(self, compiled, arguments):
        """A call that builds nothing. Sizes that differ in the next one are not compiled in."""
        self.watch = None
        with contextlib.suppress(_OnlyTracedError):
            compiled(*arguments)

    def build(self, logical, math=MathMode.EXACT):
        @functools.cache
        def lowered(target_name):
            # C++ and LLVM have the same passes.
            return run_passes(logical, Machine(target_name, "g++").backend(math).passes)

        @functools.cache
        def built(watch):
            machine, is_sanitized = watch
            program, homes = lowered(machine.target_name), []
            if is_sanitized:
                program, homes = _with_temporaries_apart(program)
            source = machine.backend(math).source(program)
            return Driven(machine, program, source, is_sanitized), homes

        def run(arguments):
            if self.watch is None:
                raise _OnlyTracedError
            executable, homes = built(self.watch)
            program = executable.program
            known = dict(zip(logical.params, arguments, strict=True))
            known[program.threads] = self.threads
            memory = [np.full(home.count.evaluate(known.get), 0xFF, np.uint8) for home in homes]
            given = completed(program, [*arguments, *memory], self.threads)
            first = len(program.params) + (program.threads is not None)
            given[first:first] = [Pool() for _ in program.pools]
            results = executable(given, self.edge)
            self.threads_used = executable.threads_used
            return results

        return run


def _with_temporaries_apart(program):
    """Gives each a parameter of exactly its size: in one workspace, they hide overruns."""
    homes = []

    def moved(op):
        if not isinstance(op, ir.Place):
            return op if isinstance(op, ir.Kernel | ir.Routine) else ir.with_blocks(op, all_moved)
        size = op.buffer.count * op.buffer.dtype.size
        homes.append(ir.Buffer.dense(f"{op.buffer.name}_home", U8, [size], ir.Role.INOUT))
        return dataclasses.replace(op, workspace=homes[-1], offset=ZERO)

    def all_moved(block):
        return dataclasses.replace(block, ops=tuple(map(moved, block.ops)))

    body = all_moved(program.body)
    params = (*program.params, *homes)
    # A routine's stay in the workspace, which is all that it may touch besides its parameters.
    workspace = program.workspace if program.workspace in body.uses else None
    return dataclasses.replace(program, params=params, body=body, workspace=workspace), homes
