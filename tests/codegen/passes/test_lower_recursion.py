"""The front end calls this pass, so it is in no pipeline. Its text is updated as the others are."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest

from loopcast.backends.cpu.pools import Pool
from loopcast.backends.reference.interpreter import interpret
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.passes.common.lower_checks import lower_checks
from loopcast.codegen.passes.common.lower_recursion import Stack, lower_recursion

from .test_golden import DIVIDER

PATH = Path(__file__).with_name("lower_recursion.lcir")


def with_calls(block):
    ops = (
        ir.Recurse(0) if isinstance(op, ir.Barrier) else ir.with_blocks(op, with_calls)
        for op in block.ops
    )
    return dataclasses.replace(block, ops=tuple(ops))


def lowered():
    """Its checks have no text until they are lowered too."""
    before = parse(PATH.read_text().partition(DIVIDER)[0], PATH.name)
    [kernel], (_, counters, pool) = before.kernels, before.params
    ops = lower_recursion(
        with_calls(kernel.body), 0, lambda _: Stack(pool, counters, 0), (counters, 1)
    )
    host = ir.Block((dataclasses.replace(kernel, body=ir.Block(tuple(ops))),))
    verify(after := dataclasses.replace(before, body=lower_checks(host, before.params)))
    return after


def test_the_text_is_as_recorded():
    text = print_program(lowered(), positions=False)
    if os.environ.get("LOOPCAST_UPDATE_GOLDEN"):
        PATH.write_text(PATH.read_text().partition(DIVIDER)[0] + DIVIDER + text)
    assert text == PATH.read_text().partition(DIVIDER)[2]


@pytest.mark.parametrize("k", [1, 2, 10])
def test_every_call_returns(k):
    y, counters = np.array([k]), np.array([0, 10])
    interpret(lowered(), [y, counters, Pool()])
    assert (y.item(), counters.tolist()) == (k * (k + 1) // 2, [0, 10])


def test_calls_nest_only_so_deep():
    with pytest.raises(RecursionError):
        interpret(lowered(), [np.array([11]), np.array([0, 10]), Pool()])
