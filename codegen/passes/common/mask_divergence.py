"""Control flow in which lanes disagree."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_rare
from loopcast.codegen.ir.nodes import Value, in_order
from loopcast.codegen.ir.rewriter import Results, Rewriter


def mask_divergence(program: ir.Program, axis_by_axis: bool = False) -> ir.Program:
    """Run all lanes together, and mask those that have left.

    Needs: a blocked program. Guarantees: every `while` and `if` has a scalar condition.
    With `axis_by_axis`, each reduction that it adds has one axis, as after `plain_reductions`.

        while carry(live{j}, x{j}) {        while carry(any(live), live, x) {
          yield again, next          ->       more = and(live, again)
        }                                     yield any(more), more, select(live, next, x) }
    """
    return _Masker(axis_by_axis).run(program, only=_diverges)


def _diverges(op: ir.Op) -> bool:
    return isinstance(op, ir.While | ir.If) and bool(op.condition.axes)


class _Masker(Rewriter):
    def __init__(self, axis_by_axis: bool) -> None:
        super().__init__()
        self.axis_by_axis = axis_by_axis
        self.active: Value | None = None

    def any(self, mask: Value, axes: ir.Axes) -> Value:
        for group in zip(in_order(axes)) if self.axis_by_axis else [in_order(axes)]:
            [mask] = self.builder.reduce("or", [mask], group)
        return mask

    def under(
        self, mask: Value, block: ir.Block, arguments: Sequence[Value] = ()
    ) -> Sequence[Value]:
        outer, self.active = self.active, self.builder.both(self.active, mask)
        yields = self.enter(block, arguments)
        self.active = outer
        return yields

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Load() | ir.Store() if self.active is not None:
                mask = b.both(self.active, self[op.mask])
                assert mask is not None
                if isinstance(op, ir.Load):
                    # One that is the same in several lanes happens if any of them is active.
                    mask = self.any(mask, mask.axes - self.axis_set(op.result.axes))
                return self.access(op, mask=mask)
            case ir.If() if _diverges(op):
                return self.divergent_branch(op)
            case ir.While() if _diverges(op):
                return self.divergent_loop(op)
            case ir.While() if self.active is not None:
                return self.idle_loop(op)
        return super().rewrite(op)

    def divergent_branch(self, op: ir.If) -> Sequence[Value]:
        b, taken = self.builder, self[op.condition]
        if is_rare(op.then) == is_rare(op.otherwise):
            first = self.under(taken, op.then)
            second = self.under(b.apply("not", taken), op.otherwise)
            return [b.apply("select", taken, *pair) for pair in zip(first, second, strict=True)]
        arms = [(taken, op.then), (b.apply("not", taken), op.otherwise)]
        (mask, block), common = arms if is_rare(op.then) else arms[::-1]
        usual = self.under(*common)

        def mend() -> list[Value]:
            pairs = zip(self.under(mask, block), usual, strict=True)
            return [b.apply("select", mask, *pair) for pair in pairs]

        return b.branch(self.any_active(mask), mend, lambda: usual, self.carried(op.results))

    def any_active(self, mask: Value) -> Value:
        active = self.builder.both(self.active, mask)
        assert active is not None
        return self.any(active, active.axes)

    def divergent_loop(self, op: ir.While) -> Sequence[Value]:
        b = self.builder

        def body(_: Value, live: Value, *state: Value) -> list[Value]:
            again, *following = self.under(live, op.body, [live, *state])
            again = b.apply("and", live, again)
            kept = [b.apply("select", live, *pair) for pair in zip(following, state, strict=True)]
            return [self.any_active(again), again, *kept]

        initial = self.each(op.initial)
        running = self.any_active(initial[0])
        like = [Value(running.dtype, name="running"), *self.carried(op.body.params)]
        return b.while_loop([running, *initial], body, like)[1:]

    def idle_loop(self, op: ir.While) -> Sequence[Value]:
        """Skip a loop if no lane is active: it would see only masked loads, and might not end."""
        go, *rest = self.each(op.initial)
        return self.copy_loop(op, [self.any_active(go), *rest])
