"""Strings and bytes are read-only sequences in the running program."""

import logging

import numpy as np
import pytest

import loopcast as lc


def edit_distance(s, t):
    above, here = np.arange(len(t) + 1), np.zeros(len(t) + 1, np.int64)
    for i in range(1, len(s) + 1):
        here[0] = i
        for j in range(1, len(t) + 1):
            here[j] = min(above[j] + 1, here[j - 1] + 1, above[j - 1] + (s[i - 1] != t[j - 1]))
        above, here = here, above
    return above[-1]


def mismatches(s, t):
    return sum(a != b for a, b in zip(s, t, strict=False))


def classes(s, t):
    strong = lower = shared = 0
    for c in s:
        strong += c in "GC" or c in ("é", "no")
        lower += "a" <= c <= "z"
        shared += c in t
    return strong, lower, shared, "A" in s


def longest_run(s, t):
    best, letter, run, previous = 0, "?", 0, None
    for c in s:
        run = run + 1 if c == previous else 1
        if run > best:
            best, letter = run, c
        previous = c
    return best, letter, previous


def first_match(s, t):
    for i in range(len(s)):
        if s[i : i + 2] == t[:2] and t:
            return i, chr(ord(s[i]) + 1)
    return None


def hashed(s, t):
    h = 0
    for i, c in enumerate(s.upper()):
        h = (h * 31 + ord(c) * i) & 0xFFFFFFFF
    return h, s, s[h % 7 :: -1], f"{t}!", isinstance(s, str), s.count("A")


def crc(s, t):
    value, data = 0xFFFFFFFF, s.encode(errors="replace")
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0xEDB88320 if value & 1 else 0)
    return value, value % 256 in data, data[value % 3 :][:4]


def by_a_dict(s, t):
    total = 0
    for c in s[:40]:
        total += {"A": 1, "C": 2}.get(c, 0)
    return total


def texts():
    rng = np.random.default_rng(0)
    letters = [*"AACGTaé\0\U0001f600\ud800"]
    for lengths in ((60, 50), (45, 7), (9, 70), (300, 300), (0, 5), (7, 0)):
        yield ["".join(letters[i] for i in rng.integers(0, len(letters), n)) for n in lengths]


@pytest.mark.parametrize(
    "function",
    [edit_distance, mismatches, classes, longest_run, first_match, hashed, crc, by_a_dict],
)
def test_it_gives_pythons_answer(function):
    compiled = lc.jit(function, backend="llvm")
    for s, t in texts():
        assert compiled(s, t) == function(s, t)


@pytest.mark.parametrize("function", [edit_distance, classes, crc])
def test_new_strings_need_no_new_program(function, caplog):
    compiled, text = lc.jit(function, backend="llvm"), "ACGTTGCA" * 4000
    for n in range(10, 14):
        compiled(text[:n], "GAT")
    with caplog.at_level(logging.DEBUG, "loopcast"):
        assert compiled(text, "GAT") == function(text, "GAT")
    assert not caplog.records


def test_a_literal_is_a_table():
    def complement(x):
        out = np.empty(len(x), np.uint8)
        for i in range(len(x)):
            out[i] = ord("TGCA"[x[i]])
        return out

    compiled = lc.jit(complement, backend="llvm")
    assert compiled(np.arange(400) % 4).tobytes() == b"TGCA" * 100
    with pytest.raises(IndexError):
        compiled(np.arange(400))


def test_other_uses_are_refused():
    with pytest.raises(TypeError, match="work on its codes"):
        lc.jit(lambda x: "ab"[x[0]].upper())(np.zeros(1, int))
