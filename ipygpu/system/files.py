"""Reading files that may be absent or forbidden."""

from __future__ import annotations

import os


def read_text(*parts: str) -> str:
    """The file's text, or "" where it can't be read."""
    try:
        with open(os.path.join(*parts), "rb", buffering=0) as file:  # text mode takes three times as long
            return file.read().decode("utf-8", "surrogateescape").replace("\r\n", "\n")
    except (OSError, ValueError):
        return ""


def list_folder(*parts: str) -> list[str]:
    """The folder's sorted entries, or none where it can't be read."""
    try:
        return sorted(os.listdir(os.path.join(*parts)))
    except (OSError, ValueError):
        return []


def same_file(first: str, second: str) -> bool:
    return first == second or os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))


def in_real_folder(path: str) -> str:
    """One name for a file that is reached through linked folders, as /usr/local/cuda/lib64 is."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it, going by the names alone."""
    path, folder = os.path.normcase(path), os.path.normcase(folder)
    return bool(folder) and (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)
