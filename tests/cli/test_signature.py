import math

import pytest

from loopcast.cli._signature import ArrayType, Constant, ScalarType, parse_signature
from loopcast.codegen import dtypes
from loopcast.codegen.errors import ParseError


@pytest.mark.parametrize("dtype", dtypes.ARRAY_DTYPES, ids=str)
def test_both_spellings_of_each_dtype(dtype):
    signature = parse_signature(f"{dtype.name}[n], {dtype.numpy.name}[n]")
    assert signature.args == (ArrayType(dtype, ("n",)),) * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" f32 [ rows , 4 ] ", ArrayType(dtypes.F32, ("rows", 4))),
        ("f32[]", ArrayType(dtypes.F32, ())),
        ("f32[0,],", ArrayType(dtypes.F32, (0,))),
        ("float", ScalarType(dtypes.WEAK_FLOAT)),
        ("int", ScalarType(dtypes.WEAK_INT)),
        ("bfloat16", ScalarType(dtypes.BF16)),
        ("np.float32[n]", ArrayType(dtypes.F32, ("n",))),
        ("torch.bfloat16", ScalarType(dtypes.BF16)),
        ("FP16[N]", ArrayType(dtypes.F16, ("N",))),
        ("double[2]", ArrayType(dtypes.F64, (2,))),
        ("np.inf", Constant(math.inf)),
        ("2.5", Constant(2.5)),
        ("-1", Constant(-1)),
        ("-inf", Constant(-math.inf)),
        ("True", Constant(True)),
        ("None", Constant(None)),
        ("(0, 2)", Constant((0, 2))),
        ("'a=b, [c'", Constant("a=b, [c")),
    ],
)
def test_one_argument(text, expected):
    assert parse_signature(text) == ((expected,), {})


def test_keywords_and_no_arguments():
    assert parse_signature(" ") == ((), {})
    assert parse_signature("int, axis = -1, w=f16[2]").kwargs == {
        "axis": Constant(-1),
        "w": ArrayType(dtypes.F16, (2,)),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f33[n]", "unknown dtype 'f33'; use one of bool, i8"),
        ("float[n]", "unknown dtype 'float'"),
        ("complex64", "unknown dtype 'complex64'"),
        ("f32[n", "a closing ']' is missing"),
        ("f32[n)", "column 6 closes nothing"),
        ("f32[n] f32[n]", "put a comma"),
        ("f32[-1]", "'-1' is not a size"),
        ("f32[2.5]", "'2.5' is not a size"),
        ("f32[n,,m]", "'' is not a size"),
        ("f32[n],,int", "an argument is missing"),
        ("axis=", "an argument is missing"),
        ("a=1, a=2", "a is given twice"),
        ("a=1, f32[n]", "follows a keyword"),
        ("f32(n)", "is not an array"),
        ("1if", "is not an array"),
        pytest.param("-" * 9000 + "1", "is not an array", id="nested"),
        pytest.param("1" + "+1" * 9000, "is not an array", id="chained"),
        pytest.param("9" * 400 + "+1j", "is not an array", id="overflowing"),
        ("bool", "write True or False"),
        (f"f64[{2**62}]", "no array can be as large"),
        (f"f32[{'1,' * 65}]", "at most 64 dimensions"),
    ],
)
def test_a_malformed_signature_names_the_cause(text, cause, recwarn):
    with pytest.raises(ParseError) as error:
        parse_signature(text)
    assert cause in str(error.value) and not recwarn
