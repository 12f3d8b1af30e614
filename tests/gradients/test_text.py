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


def test_a_serial_kernel_fills_its_tape_as_it_runs():
    assert (
        stage(chain, "logical")
        .partition("  kernel chain {")[2]
        .startswith("""\

    t1: f64 = const 1.0
    t2: f64 = for i in range(0, 40) carry(total_1 = t1) {
      store total_tape[i] = total_1
      x_1: f64 = load x[i]
      total_2: f64 = mul(total_1, x_1)
      yield total_2
    }
    store total[] = t2
  }
  temp temporary: f64[40]
  kernel grad_of_chain_2 {
    axis i_1 = 40
    t3: f64 = const 0.0
    store temporary[i_1] = t3
  }
  kernel chain_backward {
    t4: f64 = const 1.0
    t5: f64 = for i_undone in range(0, 40) carry(d_total = t4) {
      total_3: f64 = load total_tape[39 - i_undone]
      x_2: f64 = load x[39 - i_undone]
      t6: f64 = mul(d_total, x_2)
      t7: f64 = const 0.0
      t8: bool = eq(d_total, t7)
      t9: f64 = select(t8, t7, t6)
      t10: f64 = mul(d_total, total_3)
      t11: f64 = select(t8, t7, t10)
      t12: f64 = load temporary[39 - i_undone]
      t13: f64 = add(t12, t11)
      store temporary[39 - i_undone] = t13
      yield t9
    }""")
    )
