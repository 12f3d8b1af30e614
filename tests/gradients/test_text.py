"""What the pass makes of a graph, and of a kernel."""

import textwrap

import numpy as np

import loopcast as lc


def stage(function, name):
    lines = lc.grad(function).lower(np.ones(40)).stage(name).splitlines()
    return "\n".join(line for line in lines if not line.strip().startswith(("#", "at ")))


def energy(x):
    return np.sum(np.exp(x)[::4])


def chain(x):
    total = np.float64(1)
    for i in range(len(x)):
        total *= x[i]
    return total


def test_a_graph():
    assert "reverse through" in stage(energy, "graph")
    assert stage(energy, "differentiate") == textwrap.dedent("""\
        graph grad_of_energy(
          x: f64[40],
        ) {
          x_1: f64[40] = copy(x)
          t1: f64[40] = exp(x_1)
          t2: f64[] = copy(f64(1))
          t3: f64[10] = view (i) -> t2[]
          t4: f64[40] = view (i) -> f64(0)[]
          t5: f64[40] = copy(t4)
          t6: f64[40] = copy(t5)
          t7: f64[10] = view (i) -> t6[4 * i]
          t8: f64[10] = add(t7, t3)
          t9: f64[40] = update t6[4 * i] = t8[i]
          t10: f64[40] = mul(t9, t1)
          t11: bool[40] = eq(t9, f64(0.0))
          t12: f64[40] = select(t11, f64(0.0), t10)
          d_x: f64[40] = copy(t12)
          return d_x
        }""")


def test_a_kernel():
    assert (
        stage(chain, "logical")
        .partition("kernel chain_backward")[2]
        .startswith("""\
 {
    t2: f64 = const 1.0
    temp total_tape: f64[40]
    t3: f64 = for i_1 in range(0, 40) carry(total = t2) {
      store total_tape[i_1] = total
      x_1: f64 = load x[i_1]
      total_1: f64 = mul(total, x_1)
      yield total_1
    }
    t4: f64 = for i_undone in range(0, 40) carry(d_total = t2) {
      total_2: f64 = load total_tape[39 - i_undone]
      x_2: f64 = load x[39 - i_undone]
      t5: f64 = mul(d_total, x_2)
      t6: f64 = const 0.0
      t7: bool = eq(d_total, t6)
      t8: f64 = select(t7, t6, t5)
      t9: f64 = mul(d_total, total_2)
      t10: f64 = select(t7, t6, t9)
      t11: f64 = load temporary[39 - i_undone]
      t12: f64 = add(t11, t10)
      store temporary[39 - i_undone] = t12
      yield t8
    }""")
    )
