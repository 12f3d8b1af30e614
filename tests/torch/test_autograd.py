"""Functions of `lc.jit`, called on tensors that require grad."""

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import loopcast as lc

jit = lc.jit(backend="llvm")


def tracked(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def agrees(function, *leaves):
    """The function is written so that it also runs on tensors, where eager differentiates it."""
    found = []
    for each in (jit(function), function):
        result = each(*leaves)
        seed = torch.arange(result.numel()).view(result.shape).to(result.dtype) / 4 + 1
        found.append((result, *torch.autograd.grad(result, leaves, seed)))
    assert_close(*found)


def test_first_and_second_derivatives():
    @jit
    def f(x, w, *, power):
        y = np.tanh(x @ w)
        for i in range(1, len(y)):
            y[i] += y[i - 1] * 0.5
        return y**power, (x * x).sum()

    leaves = tracked(5, 3), tracked(3, 2)
    assert gradcheck(lambda x, w: f(x, w, power=2), leaves)
    assert gradgradcheck(lambda x, w: f(x, w, power=2), leaves)


def test_complex_gradients_are_pytorchs():
    agrees(lambda z, x: z * z * x + abs(z), tracked(4, dtype=torch.complex128), tracked(4))
    assert gradgradcheck(jit(lambda z: z * z.conj() * z), [tracked(2, dtype=torch.complex128)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_and_strided_tensors(dtype):
    x = tracked(6, 8, dtype=dtype)
    agrees(lambda x, y: x + x + y, x.T[::2], x[0, :1].expand(4, 6))


def test_tensors_anywhere_that_the_function_reads():
    layer, gain = torch.nn.Linear(3, 3).double(), tracked(3)

    def f(parts, k):
        return (parts["x"][0] @ layer.weight.T + layer.bias) * gain * k

    x, compiled = tracked(2, 3), jit(f)
    for k in (2.0, 3.0, 4.0):
        layer.bias = torch.nn.Parameter(tracked(3))
        leaves = x, gain, *layer.parameters()
        ours, theirs = (each({"x": [x]}, k).square().sum() for each in (compiled, f))
        assert_close(torch.autograd.grad(ours, leaves), torch.autograd.grad(theirs, leaves))


def test_only_the_state_requires_grad():
    weight, x = tracked(3), torch.ones(3).double()
    compiled = jit(lambda x: x * weight)
    with torch.no_grad():
        assert not compiled(x).requires_grad
    compiled(x).sum().backward()
    assert_close(weight.grad, x)
    with torch.inference_mode():
        assert not compiled(x).requires_grad
    assert not jit(lambda x: x * 2)(x).requires_grad
    weight.requires_grad_(False)
    assert not compiled(x).requires_grad


def test_results_of_every_kind():
    kept = {}

    @jit
    def f(x, mask):
        y = x * x
        kept["last"] = y + 1
        views = y[1:], y[::-1], x[1::2], y.reshape(2, 2).T
        return {"views": views, "where": x.argmax(), "n": len(x), "m": mask * 2}

    x = tracked(4)
    result = f(x, torch.ones(4))
    assert (result["n"], result["where"]) == (4, x.argmax())
    assert not result["m"].requires_grad
    y = x * x
    expected = y[1:], y.flip(0), x[1::2], y.view(2, 2).T, y + 1
    for pair in zip((*result["views"], kept["last"]), expected, strict=True):
        seed = torch.randn_like(pair[0])
        assert_close(*[torch.autograd.grad(each, x, seed, retain_graph=True) for each in pair])


def test_a_tensor_that_is_not_used_gets_no_gradient():
    x, y = tracked(3), tracked(3)
    jit(lambda x, y: (x * 2, y * 3))(x, y)[0].sum().backward()
    assert x.grad.tolist() == [2] * 3
    assert y.grad is None


def test_writes_to_arguments():
    @jit
    def update(state, out, w):
        state[1:] = state[1:] * state[:-1] * w
        for i in lc.parallel(len(out)):
            out[i] = np.sin(state[i])

    def f(x, w):
        state, outs = x.clone(), torch.zeros(2, 4, dtype=x.dtype)
        for row in range(2):
            update(state, outs[row], w)
        return state, outs

    assert gradcheck(f, (tracked(4), tracked(3)))
    x = tracked(4)
    before = x.detach().clone()
    with pytest.raises(lc.LoopcastError, match="writes to a leaf tensor"):
        update(x, torch.zeros(4).double(), tracked(3))
    assert_close(x, before)
    with torch.no_grad():
        update(x, torch.zeros(4).double(), tracked(3))
    with pytest.raises(lc.LoopcastError, match="overlaps another"):
        update(y := x * 1, torch.zeros(4).double(), y[1:])


def test_the_backward_pass_sees_the_state_of_the_forward_pass():
    table, settings, rng = np.arange(3.0), {"gain": 2.0}, np.random.default_rng(0)
    f = jit(lambda x: x * (table + 1) * settings["gain"] * rng.random(3))
    calls = []
    for _ in range(4):
        calls.append((x := tracked(3), f(x)))
        table += 1
        settings["gain"] *= 3
    for x, y in calls:
        assert_close(torch.autograd.grad(y.sum(), x)[0], y / x)


def test_a_saved_tensor_that_changes_is_noticed():
    x = tracked(3) * 1
    y = jit(lambda x: x * x)(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_sizes_that_change_and_calls_that_take_a_shortcut():
    f = jit(lambda x, k: (x * x).sum(0) * (1 / len(x)) * k)
    for n in [2, 3, 5, 1, 200, *[7] * 300]:
        x = tracked(n, 2)
        assert_close(torch.autograd.grad(f(x, n + 1).sum(), x)[0], 2 * x * (n + 1) / n)


def test_lists_and_masks():
    @jit
    def f(x):
        squares = []
        for i in range(len(x)):
            squares.append(x[i] * x[i])
        return np.array(squares), x[x > 0] ** 2

    assert gradcheck(f, [tracked(20)])


def test_an_empty_batch():
    x, w = tracked(0, 3), tracked(3, 2)
    jit(lambda x, w: np.tanh(x @ w))(x, w).sum().backward()
    assert x.grad.shape == x.shape
    jit(lambda x, v: (x * v).sum())(x.detach(), v := tracked(3)).backward()
    assert (w.grad.tolist(), v.grad.tolist()) == ([[0, 0]] * 3, [0] * 3)


def test_rules_are_used():
    @lc.custom_vjp
    def rounded(x):
        return np.rint(x)

    rounded.defvjp(lambda x: (np.rint(x), None), lambda _, g: (g,))
    x = tracked(3, 3)
    jit(lambda x: rounded(x) * 2)(x).sum().backward()
    assert x.grad.unique().tolist() == [2]
    assert gradcheck(jit(lambda a: np.linalg.inv(a) + np.sort(a)), [x])


def test_the_backward_pass_prints_nothing(capsys):
    @jit
    def f(x):
        for i in range(len(x)):
            x = np.sin(x)
            print(i)
        return x

    y = f(tracked(20))
    assert len(capsys.readouterr().out.split()) == 20
    y.sum().backward()
    assert not capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_other_transforms_are_refused():
    f, x = jit(lambda x: (x * x).sum()), torch.ones(3)
    f(x)
    with pytest.raises(lc.LoopcastError, match=r"torch\.func"):
        torch.func.grad(f)(x)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(lc.LoopcastError, match="forward-mode"):
        f(forward.make_dual(x, x))
