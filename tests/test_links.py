"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INDEX = ROOT / "docs/README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    found = []
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        found.append(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-"))
    return {name + f"-{n}" * bool(n) for name in found for n in range(found.count(name))}


def links(page):
    """The file and the anchor of each."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target in re.findall(r'(?:\]\(|(?:src|href)=")([^)"]*)', text):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def broken_links(page):
    return [
        (path.name, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# The `x.y` page\n[a](#the-xy-page) [`b`](a.md#gone) [c](b.md) `f[0](x)`\n```\n# gone\n```"
    )
    assert broken_links(page) == [("a.md", "gone"), ("b.md", "")]


def test_the_index_has_every_page():
    pages = {page.resolve() for page in ROOT.glob("docs/*/*.md")}
    assert pages - {path for path, _ in links(INDEX)} == set()


def test_the_glossary_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/internals/glossary.md").read_text())
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
