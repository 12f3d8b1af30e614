"""What `loopcast export` refuses, and what it warns of."""

import numpy as np
import pytest

from export.harness import BAD_SIZE, OK, Library, export, exported
from loopcast._export import search


@pytest.mark.parametrize(
    ("function", "signature", "options", "words"),
    [
        ("sorts", "f32[n]", [], ["np.sort", "functions.py:", "return np.sort(x * 2) + 1"]),
        ("pinned", "f32[n]", [], ["each value of the size n"]),
        ("stateful", "f64[4]", [], ["captures", "pass that array"]),
        ("text", "f32[n]", [], ["a str cannot be returned"]),
        ("dequantize", "i32[n,m], f16[n,1], f16[k]", [], ["shapes (n, m) (k,)"]),
        ("dequantize", "i32[n]", [], ["missing a required argument"]),
        ("inner", "f32[n", [], ["signature"]),
        ("inner", "f32[n]", ["--target", "sm_90"], ["unknown target", "native"]),
        ("inner", "f32[n]", ["--name", "../up"], ["not an identifier"]),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(tmp_path, function, signature, options, words):
    done = export(function, signature, tmp_path / "new", *options)
    assert (done.status, done.out) == (1, "")
    assert [word for word in words if word not in done.err] == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", ["nothing.h", "nothing.cpp", "libnothing.so"])
def test_a_file_that_it_did_not_write_is_kept(tmp_path, file):
    (tmp_path / file).write_text("mine")
    assert "choose another folder" in export("nothing", "", tmp_path).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_export_is_repeatable_and_a_failed_one_keeps_the_last(tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.iterdir()}

    files = exported("nothing", "", tmp_path)
    first = contents()
    assert (exported("nothing", "", tmp_path), contents()) == (files, first)
    assert [file.name for file in files] == ["nothing.h", "nothing.cpp", "libnothing.so"]
    monkeypatch.setenv("CXX", "false")
    assert "cannot build" in export("inner", "f32[n]", tmp_path, "--name", "nothing").err
    assert contents() == first


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write to" in export("nothing", "", tmp_path / "file" / "folder").err


def test_sizes_that_c_cannot_have_are_named_and_give_an_error_code(tmp_path):
    library = Library("changes_dtype", "f32[n]", tmp_path, warning="n=1 give an error code")
    outcomes = library([np.ones(1, np.float32)], [np.ones(2, np.float32)])
    assert [outcome.status for outcome in outcomes] == [BAD_SIZE, OK]


def test_a_search_that_is_cut_short_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_MOST_TRACES", 1)
    exported("inner", "f32[n]", tmp_path, warning="the search stopped")
