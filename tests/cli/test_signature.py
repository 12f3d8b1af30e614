import math

import pytest

from loopcast._signature import Argument
from loopcast.cli._signature import parse_signature
from loopcast.codegen import dtypes
from loopcast.codegen.errors import ParseError


@pytest.mark.parametrize("dtype", dtypes.ARRAY_DTYPES, ids=str)
def test_both_spellings_of_each_dtype(dtype):
    signature = parse_signature(f"{dtype.name}[n], {dtype.numpy.name}[n]")
    assert repr(signature.args) == repr((Argument(dtype, ("n",)),) * 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" f32 [ rows , 4 ] ", Argument(dtypes.F32, ("rows", 4))),
        ("f32[]", Argument(dtypes.F32, ())),
        ("f32[0,],", Argument(dtypes.F32, (0,))),
        ("float", Argument(dtypes.WEAK_FLOAT)),
        ("int", Argument(dtypes.WEAK_INT)),
        ("bfloat16", Argument(dtypes.BF16)),
        ("np.float32[n]", Argument(dtypes.F32, ("n",))),
        ("torch.bfloat16", Argument(dtypes.BF16)),
        ("FP16[N]", Argument(dtypes.F16, ("N",))),
        ("double[2]", Argument(dtypes.F64, (2,))),
        ("np.inf", math.inf),
        ("2.5", 2.5),
        ("-1", -1),
        ("-inf", -math.inf),
        ("True", True),
        ("None", None),
        ("(0, 2)", (0, 2)),
        ("'a=b, [c'", "a=b, [c"),
    ],
)
def test_one_argument(text, expected):
    assert repr(tuple(parse_signature(text))) == repr(((expected,), {}))


def test_keywords_and_no_arguments():
    assert parse_signature(" ") == ((), {})
    keywords = parse_signature("int, axis = -1, w=f16[2]").kwargs
    assert repr(keywords) == repr({"axis": -1, "w": Argument(dtypes.F16, (2,))})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f33[n]", "unknown dtype 'f33'; use one of bool, i8"),
        ("float[n]", "unknown dtype 'float'"),
        ("float128", "unknown dtype 'float128'"),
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
