"""Each relative link in the manual leads to a file that exists, and to a heading of that file."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links_in(page):
    for block in tokens_of(page):
        for token in block.children or ():
            if token.type == "link_open":
                yield token.attrs["href"]
            elif token.type == "image":
                yield token.attrs["src"]


def anchors_in(page):
    """Name the headings as GitHub does. A repeated heading gets -1, -2 and so on."""
    seen = Counter()
    for opening, content in pairwise(tokens_of(page)):
        if opening.type != "heading_open":
            continue
        title = "".join(token.content for token in content.children)
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links_in(page):
    broken = []
    for link in links_in(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        names_heading = bool(url.fragment) and target.suffix == ".md"
        if not target.exists():
            broken.append(f"{link}: no such file")
        elif names_heading and unquote(url.fragment) not in anchors_in(target):
            broken.append(f"{link}: no such heading")
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    broken = broken_links_in(page)
    assert not broken, "\n".join(broken)


def test_the_check_finds_missing_files_and_headings_and_nothing_else(tmp_path):
    (tmp_path / "other.md").write_text(
        "# A year's `--trend`, *0.1*\n# Twice\n# Twice\n```sh\n# comment\n```\n"
    )
    page = tmp_path / "page.md"
    page.write_text(
        "# Here\n"
        "[a](#here) [b](other.md#a-years---trend-01) [c](other.md#twice-1) `[d](code.md)`\n"
        "[e](https://example.org/) [f](#there) ![g](gone.png)\n\n"
        "| Table |\n|---|\n| [h](other.md#comment) |\n"
    )
    assert broken_links_in(page) == [
        "#there: no such heading",
        "gone.png: no such file",
        "other.md#comment: no such heading",
    ]
