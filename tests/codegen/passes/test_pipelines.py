"""The sample programs give NumPy's answers in the interpreter after every pass."""

import functools
import itertools

import pytest

from support.pipelines import PIPELINES, sample_stages
from support.programs import SAMPLES, check_sample, outputs
from support.tools import sampled

SIZES = {
    "softmax": (3, 43),
    "matmul": (3, 11, 5),
    "attention": (1, 3, 3),
    "mandelbrot": (2, 37, 6),
}


@pytest.mark.parametrize(
    ("name", "pipeline"),
    sampled(itertools.product(SAMPLES, PIPELINES), lambda _, pipeline: pipeline in ("avx2", "gpu")),
)
@pytest.mark.one_in(2)
def test_every_stage_gives_the_same_answer(name, pipeline):
    for stage, program in sample_stages(name, pipeline):
        try:
            check_sample(name, SIZES[name], functools.partial(outputs, program))
        except Exception as error:
            error.add_note(f"after {stage}")
            raise
