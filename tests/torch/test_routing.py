"""Sorting, selecting, scattering and grouping, as a mixture of experts or a recommender does."""

import math

import pytest
import torch
from torch.nn import functional

import loopcast.torch

from .harness import agrees, compiled, on_both_backends, trains_alike


def with_edges(*shape):
    x = torch.randn(shape)
    x[0, :4] = torch.tensor([math.inf, math.nan, -math.inf, -0.0])
    return x


@on_both_backends
def test_a_sort_is_stable_in_both_directions(backend):
    def sort(x):
        return [*x.sort(stable=True, dim=1, descending=True)]

    agrees(sort, with_edges(2, 70).round().bfloat16(), exactly=True, backend=backend)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8])
def test_sorting_along_the_first_dimension(dtype):
    x = torch.randint(-1, 2, (5, 2)).to(dtype)
    agrees(lambda x: [*x.sort(dim=0, stable=True)], x, exactly=True, backend="cpp")


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("length", [70, 200])
def test_top_k_takes_nan_for_the_largest(length, largest):
    x = with_edges(2, length)
    agrees(lambda x: [*x.topk(3, largest=largest)], x, exactly=True, backend="cpp")


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("is_expanded", [False, True])
def test_scatter_reduce(dtype, is_expanded):
    def reduce(x, index, source):
        index = index[:, :1].expand(-1, 3) if is_expanded else index
        return [
            x.scatter_reduce(0, index, source, how, include_self=includes)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for includes in (True, False)
        ]

    x, source = (torch.randn(n, 4).mul(3).to(dtype) for n in (5, 7))
    agrees(reduce, x, torch.randint(4, (6, 3)), source)


@on_both_backends
def test_a_scattered_maximum_keeps_nan(backend):
    def reduce(x, index, source):
        return x.scatter_reduce(1, index, source, "amax", include_self=False)

    agrees(reduce, torch.randn(2, 5), torch.randint(4, (2, 6)), with_edges(2, 6), backend=backend)


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("cpp", {"mode": "sum", "per_sample_weights": torch.arange(6.0)}),
        ("triton-interpret", {"mode": "mean", "padding_idx": 2}),
        ("reference", {"mode": "mean", "include_last_offset": True}),
    ],
)
def test_embedding_bags(backend, options):
    def bags(table, indices, offsets):
        return functional.embedding_bag(indices, table, offsets, **options)

    args = torch.randn(5, 9), torch.tensor([1, 2, 4, 4, 0, 2]), torch.tensor([0, 2, 2, 5, 6])
    agrees(bags, *args, backend=backend)
    trains_alike(bags, *args, fallback=True)


@pytest.mark.parametrize(("indices", "offsets"), [([0, 5], [0]), ([0, 1], [0, 3]), ([0, 1], [1])])
def test_a_bag_out_of_range_raises(indices, offsets):
    args = torch.tensor(indices), torch.randn(5, 3), torch.tensor(offsets)
    with pytest.raises(RuntimeError, match=r"offsets|out of"):
        compiled(functional.embedding_bag, backend="cpp")(*args)


@on_both_backends
def test_grouped_products_and_their_gradients(backend):
    x, weights = torch.randn(24, 16).bfloat16(), torch.randn(3, 16, 8).bfloat16()
    ends = torch.tensor([8, 8, 24], dtype=torch.int32)
    trains_alike(lambda *args: torch._grouped_mm(*args), x, weights, ends, backend=backend)


@on_both_backends
def test_a_histogram_counts_its_last_edge_and_nothing_outside(backend):
    x = torch.cat([torch.arange(-1.0, 9), torch.rand(50) * 7, torch.tensor([math.nan])])
    agrees(lambda x: x.histc(8, 0, 7), x, exactly=True, backend=backend)


def test_a_mixture_of_experts_is_one_program():
    def mix(x, router, experts):
        weights, chosen = (x @ router).float().softmax(-1).topk(2)
        owners, order = chosen.flatten().sort(stable=True)
        ends = owners.float().histc(4, 0, 3).cumsum(0, dtype=torch.int32)
        rows = torch._grouped_mm(x[order // 2], experts, ends)
        rows = torch.empty_like(rows).index_copy(0, order, rows).view(-1, 2, 8)
        return (rows * weights[..., None].bfloat16()).sum(1)

    args = (torch.randn(shape).bfloat16() for shape in ((6, 8), (8, 4), (4, 8, 8)))
    with loopcast.torch.report() as report:
        agrees(mix, *args)
    assert report.regions.total() == 1
