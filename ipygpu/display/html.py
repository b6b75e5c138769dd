"""A page as HTML."""

from __future__ import annotations

import functools
import os

import jinja2

from ipygpu.display.page import SYMBOLS, Page, evidence_rows, for_display


@functools.cache
def template(name: str = "page") -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(os.path.dirname(__file__)),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(f"{name}.html.jinja")


def render(page: Page) -> str:
    return template().render(page=for_display(page), symbols=SYMBOLS, evidence_rows=evidence_rows)
