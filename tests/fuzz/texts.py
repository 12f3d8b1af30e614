"""Damages IR text and signatures. Their parsers may refuse them, but only with a clean error."""

import functools
import re
from pathlib import Path

import loopcast as lc
from loopcast import ir
from loopcast.cli._signature import parse_signature

_TESTS = Path(__file__).parents[1]
_TOKEN = re.compile(r'"[^"\n]*"|\w+|//|\s+|.')
_ODD_WORDS = ["0", "-1", "1e999", "0.5", "nan", "inf", "-inf", "true", str(2**63), "9" * 300]
_ODD_WORDS += ["9" * 400 + "+1j", "1+" * 9000]
_ODD_WORDS += ["9" * 5000, "(" * 300, "-" * 9000, "\0", "\ud800", "²", "٣", "é", "\r", "\x0c", "\n"]
_ODD_WORDS += [*"\"'\\#?*%{}[]()<>,:;=.", "//", '"\\ud800"', "int", "float", "bool", "m8", "u64"]
_SIGNATURES = [
    "i32[n,m], f16[n,1], f16[m]",
    "np.float32[4, n], float, int, bfloat16, axis=-1",
    "bool[], u8[0,], keepdims=True, mode='a=b, [c', axes=(0, 2), scale=-2.5e3",
    "torch.int64[n], None, [1, [2, 3]], {'a': 1}, {1, 2}, 1+2j, b'x', inf, ...",
]
_TEXTS_IN_A_SCRIPT = 12


def ir_texts(rng):
    return _script("read_ir", _ir_samples(), rng)


def signatures(rng):
    return _script("read_signature", _SIGNATURES, rng)


def read_ir(text):
    """What is accepted has to print, and to read back as the same."""
    try:
        program = ir.parse(text)
    except lc.LoopcastError as error:
        assert error.cause
        return
    printed = ir.text(program)
    assert ir.text(ir.parse(printed)) == printed


def read_signature(text):
    try:
        parse_signature(text)
    except lc.LoopcastError as error:
        assert repr(text) in error.cause


@functools.cache
def _ir_samples():
    """The golden texts have every kind of op, at every stage."""
    paths = [*_TESTS.glob("programs/*.lcir"), *_TESTS.glob("codegen/passes/*/*.lcir")]
    texts = (re.sub(r"#.*", "", path.read_text()) for path in sorted(paths))
    return [f"loopcast 1{rest}" for text in texts for rest in text.split("loopcast 1")[1:]]


def _script(reader, samples, rng):
    lines = [f"from fuzz.texts import {reader}", ""]
    for part in filter(None, rng.parts(_TEXTS_IN_A_SCRIPT)):
        text = part.choice(samples)
        for _ in range(part.choice([1, 1, 1, 2, 4])):
            text = _damaged(text, part.choice(samples), part) or text
        lines.append(f"{reader}({text!a})")
    return "\n".join(lines) + "\n"


def _damaged(text, other, rng):
    if "\n" in text and rng.random() < 0.3:
        pieces, foreign = text.splitlines(keepends=True), other.splitlines(keepends=True)
    else:
        pieces, foreign = _TOKEN.findall(text), _TOKEN.findall(other)
    at = rng.choice([at for at, piece in enumerate(pieces) if not piece.isspace()] or [0])
    # A word in the place of a like one gets past the grammar, to the checks behind it.
    alike = [piece for piece in pieces + foreign if _kind(piece) == _kind(pieces[at])]
    odd = rng.choice(_ODD_WORDS)
    forms = [*rng.choices(alike, k=4), rng.choice(pieces), odd, odd, ""]
    pieces[at] = rng.choice([*forms, f"{pieces[at]} {rng.choice(forms)}", odd + pieces[at]])
    return "".join(pieces[: at + 1] if rng.random() < 0.02 else pieces)


def _kind(piece):
    return piece.isdigit(), piece.isidentifier(), bool(re.fullmatch(r"(b?f|[ium])\d+", piece))
