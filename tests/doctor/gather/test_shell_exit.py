"""A shell that ipygpu starts must not run or write anything that is meant for the end of a session."""

import pytest

from tests.support import layouts, needs
from tests.support.lab import codes

HISTORIES = {
    ".bash_history": "echo {}\n",
    ".zsh_history": "echo {}\n",
    ".history": "#+1700000000\necho {}\n",
    ".local/share/fish/fish_history": "- cmd: echo {}\n  when: 1700000000\n",
}
LOGOUT_FILES = (".bash_logout", ".zlogout", ".logout")
BASH = "HISTFILE=~/.bash_history\ntrap 'history -w; touch ~/ended' EXIT\n"
ZSH = (
    "HISTFILE=~/.zsh_history HISTSIZE=10 SAVEHIST=10\nzshexit() { fc -W; touch ~/ended; }\ntrap 'touch ~/ended' EXIT\n"
)
FISH = "function on_exit --on-event fish_exit; echo all | history clear; touch ~/ended; end\n"
TCSH = "set history = 10\nset savehist = 10\nset savedirs\n"
SH = "trap 'touch ~/ended' EXIT\n"
EXIT_HOOKS = {"bash": BASH, "zsh": ZSH, "fish": FISH, "tcsh": TCSH, "dash": SH}
START_UP = [
    ("bash", ".bashrc"),
    ("bash", ".bash_profile"),
    ("zsh", ".zshrc"),
    ("zsh", ".zshenv"),
    ("fish", ".config/fish/config.fish"),
    ("tcsh", ".tcshrc"),
    ("tcsh", ".login"),
]


@pytest.fixture(autouse=True)
def home_in_use(lab):
    for name, entry in HISTORIES.items():
        layouts.write(lab.home / name, "".join(map(entry.format, range(5000))))
    for name in LOGOUT_FILES:
        layouts.write(lab.home / name, "touch ~/logged-out\n")


def files(home):
    # fish makes its own settings and caches at its first start.
    paths = [path for path in home.rglob("*") if path.is_file() and path.name != "fish_variables"]
    return {path.name: hash(path.read_bytes()) for path in paths if "generated_completions" not in path.parts}


def check_leaves_home_alone(lab, env, shell="bash"):
    before = files(lab.home)
    report = lab.check(env, SHELL=needs.program(shell))
    assert files(lab.home) == before
    return report


@pytest.mark.parametrize(("shell", "file"), [*START_UP, ("dash", ".profile")])
def test_a_shell_that_answers(lab, env, shell, file):
    assignment = "setenv CUDA_HOME /cuda" if shell == "tcsh" else "export CUDA_HOME=/cuda"
    layouts.write(lab.home / file, f"{EXIT_HOOKS[shell]}{assignment}\n")
    report = check_leaves_home_alone(lab, env, shell)
    assert report["facts"]["variables"]["shell"]["CUDA_HOME"] == "/cuda"


@pytest.mark.parametrize("ending", ["exit", "logout", "exec true", "set -e\nfalse", "echo ${NOT_SET?}"])
@pytest.mark.parametrize(("shell", "file"), START_UP)
def test_a_start_up_file_that_ends_the_shell(lab, env, shell, file, ending):
    layouts.write(lab.home / file, f"{EXIT_HOOKS[shell]}{ending}\n")
    assert check_leaves_home_alone(lab, env, shell)["verdict"] == "ok"


@pytest.mark.parametrize("ending", ["builtin exit", "exec bash -l", "exec bash -l -i", "exec zsh -l"])
def test_a_profile_that_leaves_bash(lab, env, ending):
    layouts.write(lab.home / ".zprofile", ZSH)
    profile = f'export BASH_ENV=~/modules.sh\n[ -z "$AGAIN" ] && export AGAIN=1 && {ending}\n{BASH}'
    layouts.write(lab.home / ".bash_profile", profile)
    assert codes(check_leaves_home_alone(lab, env))[-1] == "unknown"


@pytest.mark.parametrize(
    ("profile", "bashrc"),
    [
        ("set -u", "export CUDA_HOME=/cuda$NOT_SET"),
        ("", "shopt -q login_shell || export CUDA_HOME=/cuda"),
        ("IS_DONE=1", '[ -n "$IS_DONE" ] || export CUDA_HOME=/cuda'),
        ("set -e\nexport CUDA_HOME=/cuda\n[ -f ~/absent ] && . ~/absent", ""),
        ("", "exec 3>~/../three; echo >&3 && export CUDA_HOME=$(exec echo /cuda)"),
        ("", ": /cuda; export CUDA_HOME=$_"),
        ("", "trap 'export CUDA_HOME=/cuda' DEBUG; :"),
    ],
)
def test_the_guard_does_not_change_what_bash_sets(lab, env, profile, bashrc):
    layouts.write(lab.home / ".profile", profile + "\n")
    lab.bashrc(bashrc)
    assert lab.check(env)["facts"]["variables"]["shell"]["CUDA_HOME"] == "/cuda"


@pytest.mark.parametrize(("shell", "file"), [("tcsh", ".tcshrc"), ("zsh", ".zshrc"), ("dash", ".profile")])
def test_a_start_up_file_that_changes_to_bash(lab, env, shell, file):
    layouts.write(lab.home / file, "exec bash -l\n")
    layouts.write(lab.home / ".bash_profile", BASH)
    assert codes(check_leaves_home_alone(lab, env, shell))[-1] == "unknown"


def test_a_limit_on_the_history_cuts_nothing(lab, env):
    lab.bashrc("HISTFILESIZE=10")
    check_leaves_home_alone(lab, env)


@pytest.mark.parametrize(("shell", "file"), [("bash", ".bashrc"), ("zsh", ".zshrc")])
def test_a_subshell_still_exits_in_its_own_way(lab, env, shell, file):
    layouts.write(lab.home / file, "CUDA_HOME=$(trap 'echo /cuda' EXIT; false; exit); export CUDA_HOME=$CUDA_HOME$?\n")
    assert lab.check(env, SHELL=needs.program(shell))["facts"]["variables"]["shell"]["CUDA_HOME"] == "/cuda1"


@pytest.mark.parametrize("ending", ["", "exit 1", "set -e\nfalse", "set -u\necho $NOT_SET"])
def test_condas_activation(lab, env, ending):
    env.on_activation(f"{BASH}export CUDA_HOME=/cuda\n{ending}\n")
    report = check_leaves_home_alone(lab, env)
    if not ending:
        assert report["facts"]["variables"]["activated"]["CUDA_HOME"] == "/cuda"


@pytest.mark.parametrize(("shell", "file"), [("bash", ".bash_profile"), ("zsh", ".zshenv"), ("tcsh", ".tcshrc")])
def test_an_error_in_one_start_up_file_does_not_stop_the_next(lab, env, shell, file):
    layouts.write(lab.home / file, "echo ${NOT_SET?}\n")
    layouts.write(lab.home / ".login", "setenv CUDA_HOME /cuda\n")
    for name in (".bashrc", ".zshrc"):
        layouts.write(lab.home / name, "export CUDA_HOME=/cuda\n")
    assert lab.check(env, SHELL=needs.program(shell))["facts"]["variables"]["shell"]["CUDA_HOME"] == "/cuda"
