"""Lines of styled text, measured in a terminal's cells."""

from __future__ import annotations

from collections.abc import Collection

from rich.cells import cell_len

Piece = tuple[str, str]
"""Text, and its rich style. The text is never read as markup."""
Line = list[Piece]

# Tones of middling brightness, which read on light and on dark. A terminal's own yellow and blue often do not.
GOOD, WARNING, BAD, IDLE, FAINT = "bold color(28)", "bold color(166)", "bold color(196)", "color(166)", "dim"
HOLDER_COLOURS = ("color(33)", "color(164)", "color(30)", "color(136)")

_MARKS = "█▇▆▅▄▃▂▁■─●·×°…"
_PLAIN_MARKS = "###==___#.*|x ~"  # each as wide as the mark that it stands for
_TO_PLAIN = str.maketrans(_MARKS, _PLAIN_MARKS)


def inert(text: str, encoding: str) -> str:
    """Control characters, and those that the encoding lacks, are spelled out, so that names stay distinct."""
    if not text.isprintable():
        from ipygpu.display.page import printable

        text = printable(text)
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


def encodable(lines: list[Line], encoding: str) -> list[Line]:
    try:
        _MARKS.encode(encoding)
    except UnicodeEncodeError:
        return [[(text.translate(_TO_PLAIN), style) for text, style in line] for line in lines]
    return lines


def length(line: Line) -> int:
    return sum(cell_len(text) for text, _ in line)


def padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def cropped(line: Line, width: int) -> Line:
    if length(line) <= width:
        return line
    kept: Line = []
    for text, style in line:
        room = width - length(kept)
        if cell_len(text) >= room:
            return [*kept, (_start(text, room - 1) + "…", style)]
        kept.append((text, style))
    return kept


def spread(left: Line, right: Line, width: int) -> Line:
    """`right` is at the right edge, or is left out if there is no room for it."""
    gap = width - length(left) - length(right)
    return [*left, (" " * gap, ""), *right] if right and gap >= 2 else left


def wrapped(text: str, style: str, width: int) -> list[Line]:
    rows = [""]
    for word in text.split(" "):
        if rows[-1] and cell_len(f"{rows[-1]} {word}") > width:
            rows.append(word)
        else:
            rows[-1] = f"{rows[-1]} {word}" if rows[-1] else word
    return [[(row, style)] for row in rows]


def shortened(name: str, width: int, others: Collection[str] = ()) -> str:
    """Cut out its middle, in a place that leaves it different from the `others` when they are cut there."""
    if cell_len(name) <= width:
        return name
    usual = width // 3
    rivals = [other for other in others if other != name and cell_len(other) > width]
    for kept in (usual, width // 2, 2 * width // 3, width - 1, 0):
        short = _cut(name, kept, width)
        alike = [other for other in rivals if _cut(other, kept, width) == short]
        if not alike:
            return short
    # They differ only far from both ends, so that part is shown.
    same = max(_shared_start(name, other) for other in rivals)
    return f"…{_start(name[max(0, same - usual) :], width - 2)}…"


def _cut(name: str, kept: int, width: int) -> str:
    return f"{_start(name, kept)}…{_start(name[::-1], width - kept - 1)[::-1]}"


def _shared_start(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (ours, theirs) in pairs if ours != theirs), min(len(first), len(second)))


def _start(text: str, width: int) -> str:
    text = text[: max(0, width)]
    while text and cell_len(text) > width:
        text = text[:-1]
    return text
