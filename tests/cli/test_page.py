"""The page of `show --html`, in a browser."""

from pathlib import Path

import pytest

from .browser import chromium

CODE = """
def f(acc, scale, bias):
    y = acc * scale
    z = np.sqrt(y + bias)
    return z.astype(np.float16)
"""
PANES = ["source", "ir", "cpp", "triton"]


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def page(show, tab, tmp_path):
    def run(code=CODE, signature="i32[n], f32[n], f64[n]"):
        path = tmp_path / "a page.html"
        assert show(code, signature, "--html", path).text == ""
        tab.open(path)
        return path

    return run


def lit(tab):
    return ["\n".join(tab.texts(f"#{pane} .lit")) for pane in PANES]


def test_it_is_small_and_needs_nothing_else(page, tab, show):
    path = page()
    assert path.stat().st_size < 100_000
    assert [r["request"]["url"] for r in tab.heard("Network.requestWillBeSent")] == [path.as_uri()]
    assert tab.heard("Runtime.exceptionThrown") == tab.heard("Log.entryAdded") == []
    for backend in PANES[2:]:
        source = show(CODE, "i32[n], f32[n], f64[n]", "--backend", backend).text
        assert tab.texts(f"#{backend} p") == source.splitlines()


@pytest.mark.parametrize("pane", PANES)
def test_pointing_at_a_line_lights_its_counterparts(page, tab, pane):
    page()
    assert lit(tab) == [""] * 4
    tab.point_at(f"#{pane} p[data-k]", "sqrt(")
    for text in lit(tab):
        assert "sqrt" in text
        assert "acc" not in text
        assert "store" not in text
    is_seen = """[...document.querySelectorAll(".code")].map(pane =>
        [...pane.querySelectorAll(".lit")].some(line => {
            const [a, b] = [line, pane].map(e => e.getBoundingClientRect());
            return a.top >= b.top - 1 && a.top < b.bottom && b.bottom <= innerHeight + 1;
        }))"""
    assert tab.evaluate(is_seen) == [True] * 4
    tab.point_at("h1")
    assert lit(tab) == [""] * 4


def test_a_click_keeps_a_line_lit(page, tab):
    page()
    tab.point_at("#source p", "acc * scale", clicks=True)
    tab.point_at("#source p", "sqrt")
    assert all("acc" in text for text in lit(tab))
    tab.point_at("h1", clicks=True)
    assert lit(tab) == [""] * 4


def test_inserted_casts_stand_out(page, tab):
    page()
    assert tab.texts("#source .cast") == ["acc: int32 -> float64", "scale: float32 -> float64"]
    assert [" f64{" in text for text in tab.texts("#ir .cast")] == [True, True]
    assert tab.texts("#cpp mark")
    assert tab.texts("#triton mark")
    assert "narrowest float" in tab.evaluate("document.querySelector('#ir .cast').title")
    colour = "getComputedStyle(document.querySelector({!r})).backgroundColor".format
    assert tab.evaluate(colour("#ir .cast")) != tab.evaluate(colour("#ir p"))


def test_source_text_stays_text(page, tab):
    text = """</script></p><img src=x onerror="document.title=1"> {{panes}} &amp; 符号"""
    page(f"def f(x, s):\n    return x * 0.5  # {text}\n", f"i8[n], {text[:12]!r}")
    assert tab.evaluate("document.querySelectorAll('img, script, section').length") == 5
    for pane in ("source", "cpp", "triton"):
        assert text in "".join(tab.texts(f"#{pane} p"))
    assert text[:12] in tab.texts("h1")[0]


def test_library_lines_and_external_calls(page, tab):
    page("def f(x):\n    y = np.sort(x)\n    return lc.kernels.softmax(y)\n", "f32[n,m]")
    tab.point_at("#source p", "np.sort")
    assert all("np.sort" in text for text in lit(tab))
    tab.point_at("#source p", "np.exp")
    assert all("exp" in text for text in lit(tab))


def test_ir_text_as_the_input(loopcast, tab, tmp_path):
    program = Path(__file__).parents[1] / "programs/softmax.lcir"
    assert loopcast("show", program, "--html", tmp_path / "page.html").text == ""
    tab.open(tmp_path / "page.html")
    tab.point_at("#source p", "exp(")
    assert all("exp" in text for text in lit(tab))


def test_a_page_that_cannot_be_written(show, tmp_path):
    signature = "i32[n], f32[n], f64[n]"
    assert "cannot write" in show(CODE, signature, "--html", tmp_path / "absent/page.html").error
    assert "would overwrite" in show(CODE, signature, "--html", tmp_path / "kernel.py").error
    assert "def f" in (tmp_path / "kernel.py").read_text()
