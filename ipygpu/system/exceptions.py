"""The text of an error and of those behind it, read without running the user's code."""

from __future__ import annotations

_EDGE_CHARACTERS = 4000
_MOST_LINKS = 8


def chain(error: BaseException) -> list[BaseException]:
    """The error, what it was raised from, and the members of a group."""
    found = [error]
    for link in found:
        members = getattr(link, "exceptions", ()) if type(link).__name__ == "ExceptionGroup" else ()
        for earlier in (link.__cause__ or link.__context__, *members):
            if earlier is not None and len(found) < _MOST_LINKS and not any(earlier is known for known in found):
                found.append(earlier)
    return found


def text_of(error: BaseException) -> str:
    return "\n".join(filter(None, map(message_of, chain(error))))


def message_of(error: BaseException) -> str:
    """The text of this one error, without those behind it."""
    # The arguments, where they are text: a user's own __str__ may be slow, or fail.
    arguments = (*error.args, vars(error).get("_message"))
    return "\n".join(_shortened(argument) for argument in arguments if isinstance(argument, str))


def _shortened(text: str) -> str:
    return text if len(text) < 2 * _EDGE_CHARACTERS else text[:_EDGE_CHARACTERS] + text[-_EDGE_CHARACTERS:]
