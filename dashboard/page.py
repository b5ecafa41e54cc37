"""The dashboard as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import gzip
from importlib.resources import files

import jinja2
import msgspec

from .payload import Section

# All scripts share one scope, in this order.
_BASE = "dom patch address place format data"
_PARTS = "widgets table charts weeks treemap kernels incidents lanes"
_VIEWS = "overview tests test where timeline changes trend shards profiles operators"
"""Each of these scripts adds itself to `views`, so this is also the order of the navigation."""
_SCRIPTS = f"{_BASE} {_PARTS} {_VIEWS} live app"
_STYLES = "frame tables charts narrow"
_COMPRESS_FROM_BYTES = 2_000_000
"""Smaller data stays plain JSON, which grep can search."""


def render(sections: Section) -> bytes:
    """Return the page, with its data, scripts and styles inside it."""
    data = msgspec.json.encode(sections)
    packed = len(data) >= _COMPRESS_FROM_BYTES
    if packed:
        text = base64.b64encode(gzip.compress(data, compresslevel=4, mtime=0)).decode()
    else:
        # Without "<", no name can close the script element or open a comment in it.
        text = data.decode().replace("<", "\\u003c")
    page: str = jinja2.Template(_asset("page.html"), autoescape=True).render(
        title=sections["title"],
        style="\n".join(_asset(f"{name}.css") for name in _STYLES.split()),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS.split()),
        packed=packed,
        data=text,
    )
    return page.encode()


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
