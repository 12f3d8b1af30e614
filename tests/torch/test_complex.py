"""Complex tensors, against eager."""

import pytest
import torch

import loopcast as lc
import loopcast.torch

from .harness import agrees, assert_same, compiled


def numbers(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype)


def with_gradients(function, *args):
    args = [x.detach().requires_grad_() for x in args]
    out = function(*args)
    upstream = torch.randn(out.shape, dtype=out.dtype, generator=torch.Generator().manual_seed(1))
    return out.detach(), *torch.autograd.grad(out, args, upstream)


def rotate(x, phase):
    pairs = torch.view_as_complex(x.reshape(3, -1, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(phase), phase)).flatten(1)


PLACES = torch.tensor([2, 0, 2])
TRAINED = {
    "arithmetic": lambda z, w: (z * w.conj() - 2j) / (w + 3) + z**2 * 1j,
    "parts": lambda z, w: torch.complex(z.imag * w.abs(), w.angle() + z.real),
    "sums": lambda z, w: z.exp().sum(0) + w.tanh().mean() + z.cumsum(1)[1],
    "products": lambda z, w: torch.addmm(z[:, :3], z, w.mH, alpha=1j),
    "moves": lambda z, w: torch.cat([z[PLACES], w.flip(0)]).index_select(1, PLACES),
    "rotation": lambda z, w: rotate(torch.view_as_real(z), w.real),
}
QUICK = ("arithmetic", "rotation")


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.exhaustive) for n in TRAINED]
)
def test_results_and_gradients_need_no_aten(name):
    args = numbers(3, 4), numbers(3, 4)
    got = with_gradients(compiled(TRAINED[name]), *args)
    torch.testing.assert_close(got, with_gradients(TRAINED[name], *args))


def test_lazy_conjugates_and_negations_come_in_and_go_out():
    def function(z, x):
        return z * x, z.resolve_conj(), (z + 1).conj(), (z * z).conj().imag, z.imag + 1

    args = numbers(4, 6)[:, ::2].conj(), numbers(3).conj().imag
    got, expected = compiled(function, fallback=True)(*args), function(*args)
    assert_same(got, expected)
    assert [(x.is_conj(), x.is_neg()) for x in got] == [(x.is_conj(), x.is_neg()) for x in expected]


def test_dtypes_are_eagers():
    def function(z, x, n):
        return n * 1j, x + 2j, z * x, z * x[0], x[0] * 1j, z.to(torch.int8), z.bool(), z == 1j

    agrees(function, numbers(3), numbers(3, dtype=torch.float64), torch.arange(3))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_functions(dtype):
    names = "sgn reciprocal sqrt rsqrt expm1 log log2 log10 log1p sin cos tan sinh cosh isnan isinf"

    def function(z):
        powers = z**0.5, z**-2, z**1.5, z**1j, z.conj_physical()
        return *(getattr(torch, name)(z) for name in names.split()), *powers

    agrees(function, numbers(9, dtype=dtype))


@pytest.mark.exhaustive
def test_products_of_any_size():
    product = torch.compile(torch.mm, backend="loopcast", dynamic=True, options={"fallback": False})
    for n in (70, 33):
        a, b = numbers(n, 65, dtype=torch.complex128), numbers(65, 80, dtype=torch.complex128)
        torch.testing.assert_close(product(a.conj(), b), a.conj() @ b)


def test_a_lowering_for_real_numbers_leaves_complex_ones_to_aten():
    with loopcast.torch.report() as report:
        agrees(lambda z: (z * 2).prod() + z.sigmoid(), numbers(4), fallback=True)
    assert [call.reason for call in report.aten_calls] == ["its lowering is for real numbers"] * 2


def test_jit_takes_complex_tensors():
    @lc.jit
    def function(z, out):
        out.imag[:] = abs(z)
        return z * z.conj() + 1j, z.real

    z, out = numbers(8)[::2], torch.zeros(4, dtype=torch.complex64)
    torch.testing.assert_close(function(z, out), (z * z.conj() + 1j, z.real))
    torch.testing.assert_close(out, z.abs() * 1j)
    with pytest.raises(TypeError, match=r"use resolve_conj\(\)"):
        function(z.conj(), out)
