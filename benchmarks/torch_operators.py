"""How many of PyTorch's own test operators compile, and how many leave a call to ATen.

Each runs on one of its OpInfo samples, on the reference back end, and is compared with eager.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

import loopcast.torch


def outcome(operator: Any, dtype: torch.dtype) -> tuple[str, str]:
    torch.manual_seed(0)
    samples = list(itertools.islice(operator.sample_inputs("cpu", dtype), 200))
    is_undefined = operator.has_nondeterministic_output or "empty" in operator.name
    if not samples or is_undefined or operator.name.startswith("jiterator"):
        return "skipped", "it has no sample with a definite result on the CPU"
    sample = samples[len(samples) // 2]

    def call(*args: Any, **kwargs: Any) -> Any:
        return operator.op(*args, **kwargs)

    args, kwargs = (sample.input, *sample.args), sample.kwargs
    torch.compiler.reset()
    compiled = torch.compile(call, backend="loopcast", options={"backend": "reference"})
    with loopcast.torch.report() as report:
        got = compiled(*args, **kwargs)
    if report.aten_calls:
        return "ATen", " ".join(sorted({call.operator for call in report.aten_calls}))
    if not report.regions:
        return "no work", "it gives a view, or Dynamo does not trace it"
    tolerance = 3e-2 if dtype.itemsize == 2 else 1e-4
    want = call(*args, **kwargs)
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    return "compiled", ""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.torch_operators", description=__doc__
    )
    parser.add_argument("--dtype", default="float32", help="default: %(default)s")
    dtype = getattr(torch, parser.parse_args(argv).dtype)
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    for operator in (op for op in op_db if op.supports_dtype(dtype, "cpu")):
        try:
            verdict, detail = outcome(operator, dtype)
        except Exception as error:
            verdict, detail = "failed", " ".join(str(error).split())[:300]
        counts[verdict] += 1
        print(f"{verdict:9}{operator.name} {operator.variant_test_name} {detail}", flush=True)
    print(", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common()))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
