"""Commands for the user to copy, quoted for the user's own shell."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

_C_SHELLS = ("csh", "tcsh")


def quote(word: str, shell: str) -> str:
    if re.fullmatch(r"[\w+:,./-][\w+=:,./-]*", word, re.ASCII):
        return word
    if shell == "fish":
        return "'" + re.sub(r"[\\']", r"\\\g<0>", word) + "'"
    if shell == "powershell":
        return _powershell_string(word)
    quoted = shlex.quote(word)
    quoted = quoted if quoted.startswith("'") else f"'{quoted}'"  # zsh expands a leading =
    return quoted.replace("!", r"\!") if shell in _C_SHELLS else quoted


def _powershell_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def command(words: Sequence[str], shell: str) -> str:
    line = " ".join(quote(word, shell) for word in words)
    return f"& {line}" if shell == "powershell" and line.startswith("'") else line


def assign(name: str, value: str, shell: str) -> str:
    if shell == "powershell":
        return f"$env:{name} = {_powershell_string(value)}"
    if shell == "fish":
        return f"set -gx {name} {quote(value, shell)}"
    if shell in _C_SHELLS:
        return f"setenv {name} {quote(value, shell)}"
    return f"export {name}={quote(value, shell)}"


def unset(name: str, shell: str) -> str:
    if shell == "powershell":
        return f"Remove-Item Env:{name}"
    if shell == "fish":
        return f"set -e {name}"
    if shell in _C_SHELLS:
        return f"unsetenv {name}"
    return f"unset {name}"


def prepend(name: str, folders: Sequence[str], shell: str) -> str:
    """Keeps the present value, and leaves no empty entry, which would mean the working folder."""
    if shell == "powershell":
        return f"{assign(name, ';'.join([*folders, '']), shell)} + $env:{name}"
    line = assign(name, ":".join(folders), shell)
    if shell == "fish":
        return f"set -gx {name} (string join : -- {quote(':'.join(folders), shell)} ${name})"
    if shell in _C_SHELLS:  # here, naming a variable that is not set is an error
        return f"{line}\"`printenv {name} | sed 's/^./:&/'`\""
    return f'{line}"${{{name}:+:${name}}}"'
