"""What a kernel may touch, and the arithmetic that leads it there."""

import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_array_equal

import loopcast as lc
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_gathered
from loopcast.triton import _launcher

pytestmark = pytest.mark.usefixtures("each_build")


@pytest.fixture
def builds(monkeypatch):
    """The programs that have been built."""
    found, build = [], _launcher.Compiler.build
    monkeypatch.setattr(
        _launcher.Compiler, "build", lambda self, p: found.append(p) or build(self, p)
    )
    return found


@triton.jit
def copy(x, out, n, step, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at * step, at < n), at < n)


def test_an_access_outside_the_storage_names_its_line():
    x, out = np.arange(100.0), np.zeros(100)
    with pytest.raises(
        IndexError, match=r"loads from x \+ 100.* 0 to 99\n.*tl\.store\(out"
    ) as raised:
        copy[(4,)](x, np.zeros(101), 101, 1, 32)
    assert isinstance(raised.value, lc.LoopcastError)
    assert raised.value.position.file == __file__
    memory = bytearray(800)
    with pytest.raises(IndexError, match=r"stores to out \+ 99"):
        copy[(4,)](x, np.frombuffer(memory, count=50), 100, 1, 32)
    assert not any(memory[400:])
    copy[(4,)](x, out, 100, 1, 32)
    assert_array_equal(out, x)


@pytest.mark.parametrize("step", [-1, 2**31 - 1, 2**62, -(2**63)])
def test_no_stride_escapes(step):
    with pytest.raises(IndexError):
        copy[(1,)](np.arange(100, dtype="i1"), np.zeros(100, "i1"), 5, step, 32)


def test_a_view_may_reach_all_of_its_storage():
    x, out = np.arange(100.0), np.zeros(50)
    copy[(2,)](x[98:], out, 50, -2, 32)
    assert_array_equal(out, x[98::-2])


@triton.jit
def take(x, indices, out, BLOCK: tl.constexpr):
    rows, columns = tl.load(indices + tl.arange(0, 8)), tl.arange(0, BLOCK)
    found = tl.load(x + rows[:, None] * BLOCK + columns, rows[:, None] % 2 == 0, -1)
    tl.store(out + tl.arange(0, 8)[:, None] * BLOCK + columns, found)


@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_masked_lanes_may_point_anywhere(width, dtype):
    x, out = np.arange(5.0 * width).reshape(5, width), np.zeros((8, width))
    rows = np.array([0, -1, 4, np.iinfo(dtype).max, 2, np.iinfo(dtype).min + 1, 5, 0], dtype)
    take[(1,)](x, rows, out, width)
    assert_array_equal(out, np.where(rows[:, None] % 2, -1, x[rows.clip(0, 4)]))
    rows[7] = 6
    with pytest.raises(IndexError, match="loads from x"):
        take[(1,)](x, rows, out, width)


def test_int32_offsets_wrap():
    @triton.jit
    def wrap(x, out, start, step):
        lanes = tl.arange(0, 16)
        tl.store(out + lanes, tl.load(x + lanes * step, start + lanes > 0, -1))

    x, out = np.arange(64.0), np.zeros(16)
    wrap[(1,)](x, out, 2**31 - 4, 2)
    assert_array_equal(out, [0, 2, 4, 6, *[-1] * 12])
    wrap[(1,)](x, out, -3, 2)
    assert_array_equal(out, [-1] * 4 + list(range(8, 32, 2)))
    with pytest.raises(IndexError):
        wrap[(1,)](x, out, -13, 2**30)
    wrap[(1,)](x, out, 2**31 - 1, -(2**31) + 1)
    assert_array_equal(out, [0, *[-1] * 15])


def test_overlapping_arguments_are_read_before_they_are_written():
    x = np.arange(300.0)
    copy[(1,)](x, x[1:], 256, 1, 256)
    assert_array_equal(x[1:257], np.arange(256))
    copy[(1,)](x[255:], x, 256, -1, 256)
    assert_array_equal(x[:255], np.arange(255)[::-1])


def test_one_storage_may_be_seen_as_several_dtypes():
    @triton.jit
    def mix(words, octets):
        lanes = tl.arange(0, 16)
        tl.store(octets + 4 * lanes, 7)
        tl.store(words + lanes, tl.load(words + 15 - lanes) + 1)
        tl.atomic_add(words + lanes % 2, 1 << 20)

    words = np.arange(16, dtype="i4") << 8
    mix[(1,)](words, words.view("u1"))
    words[:2] -= 8 << 20
    assert_array_equal(words, (np.arange(16)[::-1] << 8) + 8)


def test_lanes_may_store_to_one_address():
    @triton.jit
    def scatter(places, out, n):
        lanes = tl.arange(0, 64)
        tl.store(out + tl.load(places + lanes, lanes < n, 3), lanes)
        tl.store(out + 4 + lanes * 0, lanes, lanes == 9)

    out = np.zeros(5, "i4")
    scatter[(1,)](np.array([2, 1, 0]), out, 3)
    assert_array_equal(out, [2, 1, 0, 63, 9])


def test_lanes_may_meet_in_a_quotient():
    @triton.jit
    def by_group(x, marks, counts, size):
        lanes = tl.arange(0, 256)
        tl.store(marks + lanes // size, tl.load(x + lanes))
        tl.atomic_add(counts + lanes // size, 1)

    marks, counts = np.zeros(4), np.zeros(4, "i4")
    by_group[(1,)](np.arange(256.0) // 80, marks, counts, 80)
    assert_array_equal([marks, counts], [[0, 1, 2, 3], [80, 80, 80, 16]])


def test_an_access_that_runs_into_another_candidate_is_a_fault():
    @triton.jit
    def fill(a, b, distance, swaps):
        for _ in range(swaps):
            a, b = b, a
        p = a if tl.program_id(0) == 0 else b
        tl.store(p + distance + tl.arange(0, 16), 1.0)

    a, b = np.zeros(16), np.zeros(16)
    with pytest.raises(IndexError, match="outside the pointer"):
        fill[(1,)](a, b, (b.ctypes.data - a.ctypes.data) // 8, 2)
    assert not b.any()
    fill[(1,)](a, b, 0, 3)
    assert (a.sum(), b.sum()) == (0, 16)


def test_a_pointer_may_be_an_argument_or_an_address():
    @triton.jit
    def first(a, table, out, _owner):
        if tl.program_id(0) > 0:
            a = tl.load(table).to(tl.pointer_type(tl.float64))
        tl.store(out + tl.program_id(0), tl.load(a))

    other, out = np.full(4, 2.0), np.zeros(2)
    first[(2,)](np.ones(4), np.array([other.ctypes.data]), out, other)
    assert_array_equal(out, [1, 2])


def test_a_pointer_may_come_from_either_argument():
    @triton.jit
    def choose(a, b, out, n):
        lanes, p = tl.arange(0, 16), a
        for _ in range(n):
            p = b + tl.load(p).to(tl.int32)
        tl.store(out + lanes, tl.load(tl.where(lanes % 2 == 0, p, a) + lanes))

    a, b, out = np.arange(1.0, 17), np.arange(20.0) * 2, np.zeros(16)
    choose[(1,)](a, b, out, 2)
    assert_array_equal(out, np.where(np.arange(16) % 2, a, b[2:18]))
    with pytest.raises(IndexError, match="outside the pointer"):
        choose[(1,)](a, np.full(2, 1.0), out, 2)


def test_a_table_may_hold_the_addresses_of_tensors():
    torch = pytest.importorskip("torch")

    @triton.jit
    def add_each(table, lengths, last):
        lanes, group = tl.arange(0, 32), tl.program_id(0)
        live = lanes < tl.load(lengths + group)
        x = tl.load(table + group).to(tl.pointer_type(tl.float32))
        tl.store(x + lanes, tl.load(x + lanes, live) + 1, live)
        tl.store(last + 19, tl.load(last) * 2, group == 2)

    tensors = [torch.zeros(n) for n in (5, 32, 20)]
    table = torch.tensor([x.data_ptr() for x in tensors])
    add_each[(3,)](table, np.array([5, 32, 20]), np.zeros(20, "f4"))
    assert torch.cat(tensors).tolist() == [1] * 57
    add_each[(3,)](table, np.array([0, 0, 19]), tensors[2])
    assert tensors[2].tolist() == [2] * 19 + [4]
    with pytest.raises(IndexError, match="outside the pointer"):
        add_each[(3,)](table, np.array([6, 32, 20]), np.zeros(20, "f4"))
    table[1] = 4096
    with pytest.raises(IndexError, match=r"the address 0x10\w\w, "):
        add_each[(3,)](table, np.array([5, 32, 20]), np.zeros(20, "f4"))


def test_an_index_that_the_kernel_wrote_is_checked_as_it_runs():
    @triton.jit
    def chase(x, place, n):
        tl.store(place, n)
        while tl.load(x + tl.load(place)) != 7:
            tl.store(place, tl.load(place) + 1)

    place = np.zeros(1, "i4")
    chase[(1,)](np.arange(10), place, 2)
    assert place[0] == 7
    with pytest.raises(IndexError, match=r"x \+ 10"):
        chase[(1,)](np.arange(10), place, 8)


def test_the_usual_idioms_keep_their_strides(builds):
    """A second build would be one that checks, or gathers, lane by lane."""

    @triton.jit
    def sum_blocks(x, out, M, N, stride, steps):
        rows = (tl.program_id(0) * 16 + tl.arange(0, 16)) % M
        columns = tl.arange(0, 32)
        pointers, total = x + rows[:, None] * stride + columns, tl.zeros([16, 32], tl.float32)
        for step in range(steps):
            total += tl.load(pointers, columns < N - 32 * step, 0)
            pointers += 32
        tl.store(out + rows, tl.sum(total, 1))

    x, out = np.arange(40 * 70, dtype="f4").reshape(40, 70), np.zeros(40, "f4")
    sum_blocks[(3,)](x, out, 40, 70, 70, 3)
    assert_array_equal(out, x.sum(1))
    [program] = builds
    loads = [op for op in program.kernels[-1].body.walk() if isinstance(op, ir.Load)]
    assert loads and not any(is_gathered(op.indices[0]) for op in loads)


@pytest.mark.parametrize("shape", [(3, 5, 40), (2, 2, 300), (70, 2, 3)])
def test_a_flat_position_is_divided_into_indices(shape, builds):
    @triton.jit
    def permute(x, out, total, rows, columns, planes):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        live, line = at < planes * rows * columns, at // columns
        found = tl.load(x + (line % rows * planes + line // rows) * columns + at % columns, live)
        tl.store(out + at, found, live)
        tl.store(total + tl.program_id(0), tl.sum(found))

    x = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    out, totals = np.zeros(x.size, "f4"), np.zeros(count := triton.cdiv(x.size, 256))
    permute[(count,)](x, out, totals, shape[0], shape[2], shape[1])
    assert_array_equal(out, x.transpose(1, 0, 2).ravel())
    assert totals.sum() == x.sum()
    assert len(builds) == 1
    with pytest.raises(IndexError):
        permute[(count,)](x.ravel()[:-1].copy(), out, totals, shape[0], shape[2], shape[1])


def test_a_lock_keeps_programs_apart():
    @triton.jit
    def add_rows(x, total, lock, count):
        lanes = tl.arange(0, 256)
        row = tl.load(x + tl.program_id(0) * 256 + lanes)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        if tl.load(count) == 0:
            tl.atomic_xchg(count, 1)
        else:
            row += tl.load(total + lanes)
        tl.store(total + lanes, row)
        tl.atomic_xchg(lock, 0)

    x, total = np.arange(4000 * 256).reshape(-1, 256), np.full(256, -1)
    add_rows[(4000,)](x, total, *np.zeros((2, 1), "i4"))
    assert_array_equal(total, x.sum(0))


def test_a_wait_may_store_or_poll_past_the_cache():
    @triton.jit
    def relay(flags, spins):
        if tl.program_id(0) == 0:
            while tl.atomic_add(flags, 0) == 0:
                tl.store(spins, tl.load(spins) + 1)
        elif tl.program_id(0) == 1:
            while tl.load(flags + 1, cache_modifier=".cv") == 0:
                tl.debug_barrier()
            tl.atomic_xchg(flags, 1)
        else:
            tl.atomic_xchg(flags + 1, 1)

    relay[(3,)](flags := np.zeros(2, "i4"), spins := np.zeros(1, "i8"))
    assert flags.all()
    assert spins[0] > 0


def test_a_loop_that_counts_is_no_endless_wait():
    @triton.jit
    def count(counter, n):
        while tl.atomic_add(counter, 1) < n:
            pass

    count[(1,)](counter := np.zeros(1, "i4"), 17_000_000)
    assert counter[0] == 17_000_001


def test_programs_may_wait_for_each_other():
    @triton.jit
    def rotate(rows, arrived, rounds, expected):
        lanes, own = tl.arange(0, 32), tl.program_id(0)
        for step in range(2 * rounds):
            if step % 2 == 0:
                lanes += tl.load(rows + (own + 1) % 5 * 32 + tl.arange(0, 32))
            else:
                tl.store(rows + own * 32 + tl.arange(0, 32), lanes)
            tl.atomic_add(arrived, 1)
            while tl.load(arrived, volatile=True) < (step + 1) * expected:
                pass

    rows = np.arange(160, dtype="i4").reshape(5, 32)
    wanted, totals = rows, np.arange(32)
    for _ in range(3):
        wanted = totals = totals + np.roll(wanted, -1, 0)
    rotate[(5,)](rows, np.zeros(1, "i4"), 3, 5)
    assert_array_equal(rows, wanted)
    with pytest.raises(lc.LoopcastError, match=r"no program does\n +while"):
        rotate[(2,)](rows, np.zeros(1, "i4"), 3, 5)


@pytest.mark.parametrize(("dtype", "size"), [("f4", 64), ("i8", 70_000), ("f2", 64)])
def test_every_atomic_update_counts(dtype, size):
    @triton.jit
    def count(bins, flags, greatest):
        lanes = tl.program_id(0) * 64 + tl.arange(0, 64)
        tl.atomic_add(bins + lanes * lanes % 61, 1, lanes % 3 == 0)
        tl.atomic_xor(flags + lanes % 4, lanes)
        tl.atomic_max(greatest, tl.max(lanes).to(tl.float32) - 50_000)

    bins, flags, greatest = np.zeros(size, dtype), np.zeros(4, "i4"), np.full(1, -1e9, "f4")
    count[(701,)](bins, flags, greatest)
    lanes = np.arange(701 * 64)
    assert_array_equal(bins, np.bincount(lanes[::3] ** 2 % 61, minlength=size))
    assert_array_equal(flags, np.bitwise_xor.reduce(lanes.reshape(-1, 4)))
    assert greatest[0] == lanes[-1] - 50_000


@pytest.mark.parametrize("dtype", ["f4", "i1", "f8"])
def test_a_block_is_transposed_at_the_edges_too(dtype):
    @triton.jit
    def transpose(x, out, M, N):
        i, j = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None], tl.program_id(1) * 32
        j = j + tl.arange(0, 32)[None, :]
        tl.store(out + j * M + i, tl.load(x + i * N + j, (i < M) & (j < N)), (i < M) & (j < N))

    x, out = np.arange(70 * 45).reshape(70, 45).astype(dtype), np.zeros((45, 70), dtype)
    transpose[3, 2](x, out, 70, 45)
    assert_array_equal(out, x.T)
