"""What reaches the driver, and what is refused before it does."""

import numpy as np
import pytest

import loopcast as lc
from loopcast.backends.triton import TritonBackend, launcher
from loopcast.codegen.errors import BackendError
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.pipeline import run_passes

from .libraries import Cupy, Torch

X = np.arange(64, dtype=np.float32)


def increment(x):
    x += 1


def centre(x):
    return x - x.max()


def centre_twice(x):
    return x - x.max(0) - x.max(1, keepdims=True)


@pytest.fixture
def torch(machine):
    return Torch()


def refusal(machine, kind, words, function, *args, **options):
    with pytest.raises(kind, match=words) as caught:
        lc.jit(function, **options)(*args)
    assert isinstance(caught.value, lc.LoopcastError)
    assert caught.value.position.file == __file__
    assert machine.launches == []


def test_a_launch_takes_the_callers_memory_and_stream_and_does_not_wait(machine, library):
    compiled, x = lc.jit(lambda x: x * 2), library.put(X)[16:]
    compiled(x)
    with library.side_stream() as stream:
        before = machine.waits, machine.uploads
        y = compiled(x)
    assert (machine.waits, machine.uploads) == before
    first, second = machine.launches
    assert (first.stream, second.stream) == (0, stream)
    assert (second.grid, second.pointers) == ((1, 1, 1), [library.address(x), library.address(y)])


def test_a_launch_is_on_its_arguments_device(machine, library):
    compiled, square = lc.jit(centre_twice), X.reshape(8, 8)
    for device in (1, 0):
        x, waits = library.put(square, device), machine.waits
        machine.launches.clear()
        y = compiled(x)
        assert len(machine.launches) > 1  # and so there is a workspace
        assert {launch.device for launch in machine.launches} == {device}
        assert (library.device_of(y), machine.device, machine.waits) == (device, 0, waits)
        np.testing.assert_array_equal(library.get(y), centre_twice(square))


def test_pointers_and_sizes_that_16_does_not_divide_get_their_own_kernel(machine, torch):
    compiled, x = lc.jit(lambda x: x * 2), torch.put(X)
    for part in (slice(16), slice(32), slice(48), slice(1, 49), slice(47), slice(1)):
        np.testing.assert_array_equal(torch.get(compiled(x[part])), X[part] * 2)
    _, aligned, same, shifted, ragged, _ = (launch.metadata.hash for launch in machine.launches)
    assert aligned == same and len({aligned, shifted, ragged}) == 3


def test_a_repeated_call_follows_its_arrays_and_scalars(machine, library, monkeypatch):
    monkeypatch.setattr("loopcast._calling.shortcuts.FIRST_WAIT", 1)
    compiled, kept = lc.jit(lambda x, k: (x + 1) * k), []
    for start, k in [(0, 2.0), (0, 0.0), (0, -0.0), (0, 0.0), (4, 0.0), (4, 3.0), (1, 3.0)]:
        kept.append(x := library.put(X)[start : start + 16])
        got = library.get(compiled(x, k))
        assert got.tobytes() == ((X[start : start + 16] + 1) * k).tobytes()


def test_what_the_host_reads_is_read_on_each_call(library):
    compiled, x = lc.jit(lambda x, at: x[at]), library.put(X)
    assert library.get(compiled(x, library.put(np.array([3])))) == [3]
    with pytest.raises(IndexError):
        compiled(x, library.put(np.array([64])))


def test_a_region_takes_gpu_tensors_and_a_scalar_from_the_host(machine, torch, monkeypatch):
    from loopcast.torch import _program, backend
    from loopcast.torch._region import CompiledRegion

    # Dynamo cannot trace the stand-in's tensors, so the region is taken from a call on the CPU.
    seen, module = [], torch.module
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(_program, "region_for", lambda *x: seen.append(x) or CompiledRegion(*x))
    module.compile(lambda x, k: x * k, backend=backend)(module.ones(64), k := module.tensor(2.0))
    [(outline, settings)] = seen
    region = CompiledRegion(outline._replace(device=module.device("cuda", 0)), settings)
    for scale in (k, k, k.to("cuda")):
        np.testing.assert_array_equal(torch.get(region(torch.put(X), scale)[0]), X * 2)
    assert len(machine.launches) == 3


def test_a_captured_table_is_uploaded_once_for_each_device_and_each_change(machine, library):
    table = X.copy()
    compiled = lc.jit(lambda x: x + table)
    arrays = [library.put(X, device) for device in (0, 1)]
    machine.uploads = 0
    for x in arrays * 2:
        compiled(x)
    assert machine.uploads == 2
    table[0] = 7
    assert library.get(compiled(arrays[1]))[0] == 7
    assert machine.uploads == 3


def test_what_comes_before_a_bad_index_is_written(library):
    def function(x, at):
        x[0] = 5
        x[1] = x[at].sum()

    x = library.put(X)
    with pytest.raises(IndexError, match="index 64 is out of bounds"):
        lc.jit(function)(x, library.put(np.array([64])))
    host = X.copy()
    with pytest.raises(IndexError):
        lc.jit(function, backend="reference")(host, np.array([64]))
    np.testing.assert_array_equal(library.get(x), host)


def test_each_make_of_gpu_gets_the_options_that_it_has(machine, torch):
    from .stand_in_driver import MI300

    x = torch.put(X)
    lc.jit(increment)(x)
    machine.target = MI300
    lc.jit(increment)(x)
    nvidia, amd = (launch.metadata for launch in machine.launches)
    assert (nvidia.enable_fp_fusion, nvidia.enable_reflect_ftz) == (False, False)
    assert (amd.enable_fp_fusion, amd.target.backend) == (False, "hip")
    assert "for gfx942" in lc.jit(increment).lower(x).source
    np.testing.assert_array_equal(torch.get(x), X + 2)


def test_lowering_picks_triton_and_launches_nothing(machine, library):
    x = library.put(X)
    assert lc.jit(centre).lower(x).source == lc.jit(centre).lower(X, backend="triton").source
    assert "std=c++" in lc.jit(centre).lower(x, backend="cpp").source
    assert machine.launches == []


def test_an_executable_takes_tensors_as_they_are(machine, torch):
    from .stand_in_driver import MI300

    machine.target = MI300  # which lacks one of the options in source for the default target
    backend, x = TritonBackend(), torch.put(X).requires_grad_()
    program = run_passes(parse(lc.jit(lambda x: x + x).lower(X).stage("ir")), backend.passes)
    executable = backend.build(program, backend.source(program), cache=None)
    y = torch.put(X)
    assert executable([x, y]) == ()
    np.testing.assert_array_equal(torch.get(y), 2 * X)
    with pytest.raises(TypeError, match=r"cuda:0 and .* cuda:1"):
        executable([x, torch.put(X, 1)])


def test_autograd_sees_an_update(torch):
    weight, x = torch.put(X).requires_grad_(), torch.put(X)
    loss = (weight * x).sum()
    lc.jit(increment)(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_that_requires_grad(torch):
    compiled, x = lc.jit(centre), torch.put(X).requires_grad_()
    with torch.module.no_grad():
        assert not compiled(x).requires_grad
    [gradient] = torch.module.autograd.grad(compiled(x), x, torch.put(X))
    expected = lc.vjp(lc.jit(centre, backend="reference"), X)[1](X)[0]
    np.testing.assert_allclose(torch.get(gradient), expected, rtol=1e-5)


def test_mixed_arrays_are_refused(machine, library):
    def add(x, y):
        x += y[0]

    x = library.put(X)
    refusal(machine, TypeError, r"both .*0 and .*1; move", add, x, [library.put(X, 1)])
    refusal(machine, TypeError, "and NumPy arrays on the host", add, x, X)
    refusal(machine, TypeError, "and NumPy arrays on the host", lambda y: y + x, X)
    refusal(machine, TypeError, "tensors on cpu", add, x, Torch().module.ones(1))
    refusal(machine, TypeError, r"torch.* and CuPy", add, Torch().put(X), Cupy().put(X))


def test_a_write_to_a_captured_numpy_array_is_refused(machine, library):
    total = X.copy()
    function = lambda x: np.add(total, x, out=total)  # noqa: E731
    refusal(machine, TypeError, "writes to a NumPy array", function, library.put(X))


@pytest.mark.parametrize("backend", ["cpp", "reference", "triton-interpret"])
def test_a_host_back_end_refuses_gpu_arrays(machine, library, backend):
    refusal(machine, TypeError, "runs on the host", increment, library.put(X), backend=backend)


def test_triton_refuses_host_arrays(machine):
    refusal(machine, TypeError, "not host arrays", increment, X.copy(), backend="triton")


def test_triton_with_no_gpu(machine, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    from triton.runtime import driver

    monkeypatch.setattr(driver, "_active", None)
    monkeypatch.setattr(driver, "_default", None)
    refusal(machine, BackendError, r"no GPU.*triton-interpret", centre, X, backend="triton")


def test_tensors_that_are_more_than_their_memory_are_refused(machine, torch):
    class Lazy(torch.module.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    ones = torch.module.ones(4)
    for tensor, words in [
        (ones.to_sparse(), "sparse"),
        (ones.to("meta"), "on meta"),
        (ones.to(torch.module.float8_e5m2), "float8_e5m2"),
        (ones.cfloat().conj().imag, "resolve_neg"),
        (Lazy._make_wrapper_subclass(Lazy, (4,)), "a Lazy is not"),
    ]:
        refusal(machine, TypeError, words, centre, tensor)
    refusal(machine, TypeError, "overlaps itself", increment, torch.put(X).expand(2, 64))


def test_an_unaligned_array_is_refused(machine):
    cupy = Cupy()
    x = cupy.module.ndarray((4,), np.float32, cupy.put(X).data + 1, (4,))
    refusal(machine, TypeError, "unaligned", centre, x)


def test_a_grid_that_is_too_large_is_refused_before_any_launch(machine, torch):
    def function(x, huge):
        x += 1
        return huge.sum(1).max()

    x = torch.put(X)
    huge = torch.put(X).expand(2**48, 64)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("torch.empty", "torch.empty_strided"):
            patch.setattr(name, lambda *_, **options: torch.put(X).view(options["dtype"]))
        refusal(machine, BackendError, "at most 2147483647", function, x, huge)


def test_a_kernel_that_is_too_large_is_refused_before_any_launch(machine, torch):
    def function(x, a):
        x += 1
        return a @ a

    machine.shared_memory = 0
    a = torch.put(np.ones((64, 64), np.float16))
    refusal(machine, BackendError, r"shared memory.* limit is 0", function, torch.put(X), a)


def test_a_long_loop_launches_as_it_goes(machine, torch, monkeypatch):
    @lc.kernel
    def count(x, steps):
        for _ in range(steps):
            x[:] = np.roll(x, 1) + 1

    monkeypatch.setattr(launcher, "_MOST_HELD_BACK", 3)
    x, host = torch.put(X), X.copy()
    count(x, 10)
    count.__wrapped__(host, 10)
    np.testing.assert_array_equal(torch.get(x), host)


def test_a_product_gets_memory_for_its_descriptors_if_it_is_aligned(machine, library):
    from triton.runtime import _allocation

    host = (np.arange(32 * 1040 + 8) % 5).astype(np.float16).reshape(-1, 8)
    own, product = _allocation._allocator.get(), lc.jit(lambda x, b: x[:, :1024] @ b)
    wide, b = host[:-1].reshape(32, 1040), host[: 1024 * 2].reshape(1024, 16)
    for columns in (slice(0, 1032), slice(0, 1032), slice(1, 1033)):
        result = product(library.put(wide)[:, columns], library.put(b))
        np.testing.assert_array_equal(library.get(result), wide[:, columns][:, :1024] @ b)
    assert [launch.metadata.global_scratch_size > 0 for launch in machine.launches] == [1, 1, 0]
    assert _allocation._allocator.get() is own
