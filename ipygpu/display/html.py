"""A page as HTML."""

from __future__ import annotations

import functools
import os
import re

import jinja2

from ipygpu.display.page import SYMBOLS, Page, evidence_rows, for_display

# A backtick inside a name, or the loader's `GLIBC_2.38', is no such span.
_CODE_SPAN = re.compile(r"(?<![^\s(])`([^`\s](?:[^`]*[^`\s])?)`(?![^\s.,:;)'])")


def _with_code(text: str) -> list[tuple[str, bool]]:
    """The pieces of a sentence, each with whether backticks marked it as code."""
    return [(piece, index % 2 == 1) for index, piece in enumerate(_CODE_SPAN.split(text))]


@functools.cache
def template(name: str = "page") -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(os.path.dirname(__file__)),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["pieces"] = _with_code
    return environment.get_template(f"{name}.html.jinja")


def render(page: Page) -> str:
    return template().render(page=for_display(page), symbols=SYMBOLS, evidence_rows=evidence_rows)
