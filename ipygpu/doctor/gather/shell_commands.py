"""Command lines that have a shell read its start-up files and run one command, without ever ending a session.

A shell that exits runs its exit traps and logout files, and saves its history. Ours have loaded no history, so they
would save an empty one. Each therefore kills itself, after the command or where a start-up file would make it exit.
bash, zsh and tcsh are told to skip their start-up files and read them afterwards, so that our guard comes first.
"""

from __future__ import annotations

import os
import shlex
import shutil

from ipygpu.system.files import read_text

BASH_PROFILES = (".bash_profile", ".bash_login", ".profile")
BASH_ENV = os.path.join(os.path.dirname(__file__), "no_exit_trap.sh")
_KILL_SELF = '/bin/sh -c "kill -KILL $$"'

# A subshell exits as usual, because its traps are a part of the start-up file's work. The DEBUG trap sees an `exec`
# of another program coming. A function could not stand in for `exec`, because it would undo `exec 3>&1`.
_BASH_GUARD = r"""
export -n HISTFILE; HISTFILE=/dev/null
exit() { local status=$?; ((BASH_SUBSHELL)) || builtin kill -KILL $$; builtin exit "${1-$status}"; }
logout() { exit "$@"; }
trap() { builtin trap "$@" || return; ((BASH_SUBSHELL)) || builtin trap 'builtin kill -KILL $$' EXIT; }
set -o functrace
builtin trap 'case $BASH_SUBSHELL:${BASH_COMMAND#builtin } in
    0:exit | 0:exit\ * | 0:logout | 0:exec\ [!0-9\<\>\{\&]*) builtin kill -KILL $$
esac' DEBUG
"""
# `||` keeps `set -e` in a file from ending the shell.
_BASH_LOGIN = """
[ -r /etc/profile ] && . /etc/profile || :
for ipygpu_file in ~/.bash_profile ~/.bash_login ~/.profile; do [ -r "$ipygpu_file" ] && break; done
[ -r "$ipygpu_file" ] && . "$ipygpu_file" || :
"""
_BASH_TERMINAL = """
[ -r /etc/bash.bashrc ] && . /etc/bash.bashrc || :
[ -r ~/.bashrc ] && . ~/.bashrc || :
"""

_ZSH_GUARD = """
function exit logout bye { local last=$?; ((ZSH_SUBSHELL)) || builtin kill -KILL $$; builtin exit ${1-$last} }
"""
# zsh has read /etc/zshenv already. `||` and `always` keep an error in one file from ending the shell.
_ZSH_START_UP = """
for ipygpu_file in zshenv zprofile zshrc zlogin; do {
    if [[ $ipygpu_file != zshenv && -o global_rcs ]]; then
        source /etc/zsh/$ipygpu_file || [[ -e /etc/zsh/$ipygpu_file ]] || source /etc/$ipygpu_file || :
    fi
    source "${ZDOTDIR:-$HOME}/.$ipygpu_file" || :
} always { TRY_BLOCK_ERROR=0 }; done
"""

_TCSH_GUARD = f"alias exec '{_KILL_SELF}'; alias logout exec; alias bye exec\n"


def in_terminal(shell: str, home: str, command: str) -> list[str]:
    """Runs `command` with the variables of a fresh terminal. It must mean the same in every shell."""
    name, finish = os.path.basename(shell), f"{command}; {_KILL_SELF}\n"
    if name == "bash":
        profile = next(filter(None, (read_text(home, file) for file in BASH_PROFILES)), "")
        if "bashrc" not in profile:  # a terminal window reads it, in a new shell, even where a login does not
            in_window = shlex.quote(_BASH_GUARD + _BASH_TERMINAL + finish)
            finish = f'builtin trap - DEBUG; HISTFILE=/dev/null; builtin exec "$BASH" --norc -i -c {in_window}'
        return [shell, "--noprofile", "--norc", "-l", "-i", "-c", _BASH_GUARD + _BASH_LOGIN + finish]
    if name == "zsh":
        return [shell, "-f", "-l", "-i", "-c", _ZSH_GUARD + _ZSH_START_UP + finish]
    if name in ("tcsh", "csh"):
        own = "~/.tcshrc" if os.path.exists(os.path.join(home, ".tcshrc")) else "~/.cshrc"
        start_up = "".join(f"if (-r {file}) source {file}\n" for file in ("/etc/csh.cshrc", own, "~/.login"))
        return [shell, "-f", "-i", "-c", _TCSH_GUARD + start_up + finish]
    if name == "fish":
        return [shell, "--private", "-l", "-i", "-c", finish.replace("$$", "$fish_pid")]
    return [shell, "-l", "-i", "-c", finish]


def after_script(script: str, command: str) -> list[str]:
    """Runs `command` with the variables that a bash script leaves."""
    finish = f"{command}; {_KILL_SELF}\n"
    bash = shutil.which("bash")
    return [bash, "-c", _BASH_GUARD + script + finish] if bash else ["/bin/sh", "-c", script + finish]
