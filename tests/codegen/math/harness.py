"""Runs one expanded operation in the reference interpreter, and measures its error."""

import mpmath
import numpy as np

from loopcast.backends.reference.interpreter import interpret
from loopcast.codegen import dtypes
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.operators import OPERATORS
from loopcast.codegen.passes.cpu.expand_math import expand_math
from loopcast.codegen.targets import CPU_TARGETS
from support.values import refined


def expanded(operation, target, operand_dtypes, result, width):
    """A program that applies an operation to one vector, or to scalars if the width is None."""
    names = "ab"[: len(operand_dtypes)]
    count, lane, axes = (1, "0", "") if width is None else (width, "i", "{i}")
    params = [f"in {n}s: {dtype}[{count}]" for n, dtype in zip(names, operand_dtypes, strict=True)]
    loads = "\n".join(f"{name} = load {name}s[{lane}]" for name in names)
    text = f"""loopcast 1 blocked
        program test({", ".join(params)}, out ys: {result}[{count}]) {{
          kernel test {{
            axis i = {count}
            {loads}
            y: {result}{axes} = {operation}({", ".join(names)})
            store ys[{lane}] = y
          }}
        }}
    """
    program = expand_math(parse(text), CPU_TARGETS[target])
    verify(program)
    return program


def run(operation, target, *operands, result=None, scalar=False):
    sources = [dtypes.from_numpy(operand.dtype) for operand in operands]
    result, count = result or sources[0], len(operands[0])
    program = expanded(operation, target, sources, result, None if scalar else count)
    output = np.empty(count, result.numpy)
    for piece in [slice(i, i + 1) for i in range(count)] if scalar else [slice(None)]:
        interpret(program, [array[piece] for array in (*operands, output)])
    return output


def random_bits(rng, dtype, count):
    return rng.integers(0, 256, count * dtype.size, np.uint8).view(dtype.numpy)


def special_values(dtype):
    info = np.finfo(dtype.numpy)
    odd = 2.0 ** (info.nmant + 1) - 1
    values = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, odd, info.max, np.inf]
    return np.array([*values, *(-v for v in values), np.nan], dtype.numpy)


def assert_same_bits(actual, expected):
    """Any NaN matches any other."""
    with np.errstate(invalid="ignore"):
        compared = (actual == actual) | (expected == expected)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[compared], expected.view(bits)[compared])


def precise(function, *operands):
    """The result in float64 for float32 operands, and in long double for float64 ones."""
    wide = np.float64 if operands[0].dtype == np.float32 else np.longdouble
    if function == "erf" and wide is np.longdouble:
        with mpmath.workdps(22):
            erfs = [str(mpmath.erf(x)) for x in np.clip(operands[0], -10, 10).tolist()]
        return np.copysign(np.array(erfs, wide), operands[0])
    with np.errstate(all="ignore"):
        result = OPERATORS[function].meaning(*(operand.astype(wide) for operand in operands))
    return refined(function, operands[0], result.astype(wide))


def ulp_errors(actual, exact):
    """In ulps of the exact result. A wrong sign, zero, infinity or NaN is an infinite error."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        exponents = np.maximum(np.frexp(exact)[1] - 1, info.minexp)
        errors = np.ldexp(abs(actual - exact), info.nmant - exponents)
        is_special = ~np.isfinite(rounded) | (exact == 0)
        errors = np.where(is_special, np.where(actual == rounded, 0, np.inf), errors)
        is_wrong = np.isnan(errors) | (np.signbit(actual) != np.signbit(rounded))
        return np.where(np.isnan(exact) & np.isnan(actual), 0, np.where(is_wrong, np.inf, errors))


def arguments(function, dtype, rng, count):
    """Operands from the whole range and from where the function is hard, `count` of each kind."""
    info = np.finfo(dtype.numpy)

    def spread(low, high):
        return rng.choice([-1, 1], count) * 2 ** rng.uniform(low, high, count)

    def anywhere():
        return [random_bits(rng, dtype, count), rng.uniform(-4, 4, count), spread(-12, 11)]

    # Logarithms of results from the smallest subnormal to the largest float, and a bit more.
    exponents = rng.uniform(info.minexp - info.nmant - 3, info.maxexp + 2, count)
    first, second = anywhere(), anywhere()
    with np.errstate(all="ignore"):
        match function:
            case "exp" | "expm1" | "sinh" | "cosh":
                first.append(exponents * np.log(2))
            case "erfc" | "gamma" | "lgamma":
                near_whole = np.rint(spread(-1, 5)) + spread(-info.nmant, -1)
                first += [near_whole, spread(2, 5), 1.5 + spread(-2, 0), spread(6, 7.6)]
            case "exp2":
                first.append(exponents)
            case "log" | "log2" | "log10" | "log1p" | "asin" | "acos" | "atan":
                first += [1 + spread(-info.nmant, 0), spread(-info.nmant, 0) - 1, spread(-2, 0)]
            case "sin" | "cos" | "tan":
                first += [np.rint(spread(0, info.nmant)) * (np.pi / 2), spread(8, 44)]
            case "pow":
                bases = (1 + spread(-info.nmant, -1), 2 ** rng.uniform(-1, 1, count))
                first += [*bases, spread(-3, 3)]
                second += [*(exponents / np.log2(base) for base in bases), np.rint(spread(0, 6))]
            case "hypot" | "atan2" | "fmod":
                first.append(np.ldexp(spread(-1, 0), exponents.astype(int)))
                second.append(first[-1] * spread(-3, 3))
                first.append(first[-1])
                second.append(first[-1] / np.rint(spread(0, info.nmant + 3)))
        sides = (first, second)[: OPERATORS[function].arity]
        return [np.concatenate(side, dtype=dtype.numpy) for side in sides]
