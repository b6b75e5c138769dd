"""The base class of every result."""

from __future__ import annotations

from ipygpu import frameworks
from ipygpu.display import text
from ipygpu.display.page import Page


class Showable:
    """Gives a result with a page its HTML, its text and its Markdown."""

    def _page(self) -> Page:
        raise NotImplementedError

    def to_html(self) -> str:
        from ipygpu.display import html

        return html.render(self._page())

    def to_markdown(self) -> str:
        """For a bug report: the home folder, user name and host name are taken out."""
        from ipygpu.display import markdown

        return markdown.render(self._page(), frameworks.names_and_titles())

    def __repr__(self) -> str:
        return text.render(self._page())

    def _repr_html_(self) -> str:
        return self.to_html()
