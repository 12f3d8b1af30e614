"""From statements to ops: gives results their types, inlines calls and turns jumps into `if`."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, I64, DType, Number
from loopcast.codegen.errors import UnsupportedError
from loopcast.triton._ops import Node, Op, Region, Type
from loopcast.triton._text import NAME, Block, Module, Statement, callee

_ELEMENT = r"(?:bf16|i\d+|f\d+(?:E\w+)?)"
_TYPE = re.compile(rf"(?<![\w%.#])(?:tensor<((?:\d+x)*))?(!tt\.ptr<)*({_ELEMENT})\b")
_REFUSED = {
    "elementwise_inline_asm": "inline assembly does not run on a CPU; write it with tl's functions",
    "dot_scaled": "tl.dot_scaled is not supported; scale the operands, and use tl.dot",
}
_ENDS = ("yield", "return", "condition")
Names = dict[str, Node]


def read_kernel(text: str) -> Region:
    """The kernel of a module, whose parameters are those of the region."""
    return _Reader(Module(text)).kernel()


class _Reader:
    def __init__(self, module: Module) -> None:
        self.module, self.statement = module, module.kernel
        self.ops: list[Op] = []

    def kernel(self) -> Region:
        kernel = self.module.kernel
        declared = _declared(kernel.text)
        # What is refused is refused where it is first used, which has a line to show.
        params = [Node(self.type(text, is_lax=True), _hint(name)) for name, text in declared]
        return self.region(kernel.regions[0], {}, [name for name, _ in declared], params)

    def type(self, text: str, is_lax: bool = False) -> Type:
        return self.types(text, is_lax)[0]

    def types(self, text: str, is_lax: bool = False) -> list[Type]:
        found = []
        for sizes, pointer, name in _TYPE.findall(text):
            dtype = BOOL if name == "i1" else dtypes.BY_NAME.get(name)
            if dtype is None and not (pointer or is_lax):
                kind = "float8" if name.startswith("f8") else name
                cause = f"{kind} is not supported; use float16 or bfloat16"
                raise UnsupportedError(cause, self.statement.position)
            shape, dtype = tuple(map(int, sizes.split("x")[:-1])), dtype or dtypes.I8
            if text.count("!tt.ptr<!tt.ptr<") and pointer:
                dtype = I64
            found.append(Type(shape, I64, dtype) if pointer else Type(shape, dtype))
        return found

    def region(
        self, blocks: list[Block], outer: Names, names: Sequence[str], params: Sequence[Node]
    ) -> Region:
        ops, self.ops = self.ops, []
        yields = self.follow(blocks, 0, outer | dict(zip(names, params, strict=True)), None)
        ops, self.ops = self.ops, ops
        return Region(list(params), ops, yields)

    def follow(self, blocks: list[Block], start: int, names: Names, stop: str | None) -> list[Node]:
        """Read from one block to the end, or up to a label. Gives the values passed on there."""
        for self.statement in blocks[start].statements:
            statement = self.statement
            name, used = statement.name.split(".")[-1], _names(statement.text)
            if name in _ENDS:
                return [names[each] for each in used]
            if name == "br":
                [(label, passed)] = _targets(statement)
                return self.jump(blocks, label, [names[each] for each in passed], names, stop)
            if name == "cond_br":
                return self.fork(blocks, statement, names, stop)
            results = self.read(statement, name, names)
            for text, node in zip(statement.results, results, strict=True):
                names[text], node.name = node, node.name or _hint(text)
        return []

    def jump(
        self, blocks: list[Block], label: str, passed: list[Node], names: Names, stop: str | None
    ) -> list[Node]:
        if label == stop:
            return passed
        number = [block.label for block in blocks].index(label)
        names = names | dict(zip(_names(blocks[number].header), passed, strict=True))
        return self.follow(blocks, number, names, stop)

    def fork(
        self, blocks: list[Block], statement: Statement, names: Names, stop: str | None
    ) -> list[Node]:
        """An `if` whose arms run up to the first block that every path reaches."""
        targets, arms = _targets(statement), []
        first, second = (_unavoidable(blocks, label) for label, _ in targets)
        join = next((label for label in first if label in second), stop)
        for label, passed in targets:
            ops, self.ops = self.ops, []
            yields = self.jump(blocks, label, [names[each] for each in passed], dict(names), join)
            arms.append(Region([], self.ops, yields))
            self.ops = ops
        results = [Node(node.type) for node in arms[0].yields]
        condition = names[_names(statement.text)[0]]
        self.ops.append(Op("if", [condition], results, statement.position, regions=arms))
        return results if join is None else self.jump(blocks, join, results, names, stop)

    def read(self, statement: Statement, name: str, names: Names) -> list[Node]:
        text, used = statement.text, _names(statement.text)
        if name in _REFUSED:
            raise UnsupportedError(_REFUSED[name], statement.position)
        if name == "call":
            function = self.module.functions[callee(statement)]
            passed = zip(_names(function.text), (names[each] for each in used), strict=True)
            return self.follow(function.regions[0], 0, dict(passed), None)
        if name == "while":
            return self.while_loop(statement, names)
        if name in ("constant", "poison"):
            return [self.constant(statement)]
        if name in ("mului_extended", "mulsi_extended"):
            for half in ("muli", f"mulhi{name[3:5]}"):
                factors = [names[each] for each in used]
                self.ops.append(Op(half, factors, [Node(factors[0].type)], statement.position))
            return [op.result for op in self.ops[-2:]]
        if name == "atomic_poll":
            return [self.poll(statement, *(names[each] for each in used))]
        if name == "for":
            counter, *bounds = used[:4]
            operands = [names[each] for each in (*bounds, *used[5::2])]
            params = [Node(node.type) for node in (operands[0], *operands[3:])]
            regions = [self.region(statement.regions[0], names, [counter, *used[4::2]], params)]
        else:
            operands = [names[each] for each in used]
            regions = [self.inner(blocks, names) for blocks in statement.regions]
            regions += [Region()] * (name == "if" and len(regions) == 1)
        self.statement = statement
        if name in ("for", "if"):
            types = [node.type for node in regions[0].yields]
        else:
            types = self.result_types(name, operands, len(statement.results))
        results, strings = [Node(each) for each in types], self.module.strings(text)
        self.ops.append(Op(name, operands, results, statement.position, text, strings, regions))
        return results

    def inner(self, blocks: list[Block], names: Names) -> Region:
        declared = _declared(blocks[0].header)
        params = [Node(self.type(text)) for _, text in declared]
        return self.region(blocks, names, [name for name, _ in declared], params)

    def result_types(self, name: str, operands: list[Node], count: int) -> list[Type]:
        if not count:
            return []
        if name in ("cmpi", "cmpf"):
            return [Type(operands[0].shape, BOOL)]
        if name == "addptr":
            return [operands[0].type]
        if name == "unsplat":
            return [operands[0].type._replace(shape=())]
        signature = self.statement.text.rpartition(" : ")[2]
        if name in ("load", "atomic_load"):
            return [self.type(signature.replace("!tt.ptr<", "", 1))]
        written = self.types(signature)
        return written[-1:] * count if name == "split" else written[-count:]

    def constant(self, statement: Statement) -> Node:
        """A scalar, or the splat of one."""
        text = re.sub(r"\{.*\}", "", statement.text).strip()  # without any hints
        literal, _, signature = text.removeprefix("dense<").partition(" : ")
        kind = self.type(signature or (literal if statement.name == "ub.poison" else "i1"))
        literal = "0" if statement.name == "ub.poison" else literal.removesuffix(">")
        scalar, position = Node(kind._replace(shape=())), statement.position
        if literal.startswith(("[", "'")):
            raise UnsupportedError("a constant with several values is not supported", position)
        self.ops.append(Op("constant", [], [scalar], position, number=_number(literal, kind.dtype)))
        if kind.shape:
            self.ops.append(Op("splat", [scalar], [Node(kind)], position))
        return self.ops[-1].result

    def poll(self, statement: Statement, pointer: Node, wanted: Node, *timeout: Node) -> Node:
        """Load until every lane is as wanted. With a timeout, time is up at once."""
        flag, flags, position = Type((), BOOL), Type(wanted.shape, BOOL), statement.position

        def add(ops: list[Op], name: str, kind: Type, *operands: Node, text: str = "") -> Node:
            ops.append(Op(name, list(operands), [Node(kind)], position, text))
            return ops[-1].result

        def test(ops: list[Op], predicate: str) -> Node:
            seen = add(ops, "atomic_load", wanted.type, pointer)
            return add(ops, "cmpi", flags, seen, wanted, text=predicate)

        def is_pending(ops: list[Op]) -> Node:
            found = test(ops, "ne")
            while found.shape:
                either = Region([Node(flag), Node(flag)])
                either.yields = [add(either.ops, "ori", flag, *either.params)]
                found = add(ops, "reduce", Type(found.shape[1:], BOOL), found, text="axis = 0")
                ops[-1].regions = [either]
            return found

        if not timeout:
            body = Region([Node(flag)])
            body.yields = [is_pending(body.ops)]
            add(self.ops, "while", flag, is_pending(self.ops))
            self.ops[-1].regions = [body]
        return (
            test(self.ops, "eq")
            if timeout
            else add(self.ops, "cmpi", flags, wanted, wanted, text="eq")
        )

    def while_loop(self, statement: Statement, names: Names) -> list[Node]:
        """Test before the loop, and again at the end of its body."""
        (test, body), used = statement.regions, _names(statement.text)

        def run_test(values: Sequence[Node]) -> list[Node]:
            return self.follow(test, 0, names | dict(zip(used[::2], values, strict=True)), None)

        initial = run_test([names[each] for each in used[1::2]])
        params, results = ([Node(node.type) for node in initial] for _ in range(2))
        ops, self.ops = self.ops, []
        passed = dict(zip(_names(body[0].header), params[1:], strict=True))
        yields = run_test(self.follow(body, 0, names | passed, None))
        region, self.ops = Region(params, self.ops, yields), ops
        self.ops.append(Op("while", initial, results, statement.position, regions=[region]))
        return results[1:]


def _names(text: str) -> list[str]:
    return re.findall(NAME, text)


def _declared(header: str) -> list[tuple[str, str]]:
    return re.findall(rf"({NAME}): ([^%]*)", header)


def _hint(name: str) -> str:
    """The variable that a value is named after, if any."""
    found = re.match(r"%(?!cst|arg\d|c-?\d+_i)([A-Za-z]\w*?)(?:_\d+)?(?:\W|$)", name)
    return found[1] if found else ""


def _targets(jump: Statement) -> list[tuple[str, list[str]]]:
    return [(label, _names(rest)) for label, rest in re.findall(r"(\^\w+)([^^]*)", jump.text)]


def _unavoidable(blocks: list[Block], label: str) -> list[str]:
    """The blocks that every path from one goes through, in order. Only returns make jumps."""
    reached: dict[str, list[str]] = {}

    def visit(label: str) -> list[str]:
        if label not in reached:
            last = next(block for block in blocks if block.label == label).statements[-1]
            first, *others = [visit(target) for target, _ in _targets(last)] or [[]]
            reached[label] = [label, *(each for each in first if all(each in o for o in others))]
        return reached[label]

    return visit(label)


def _number(literal: str, dtype: DType) -> Number:
    if literal in ("true", "false"):
        return literal == "true"
    if dtype.is_float and literal.startswith("0x"):
        return float(np.array(int(literal, 16), f"u{dtype.size}").view(dtype.numpy))
    return float(literal) if dtype.is_float else int(literal, 0)
