"""Progress is shown to someone who is watching, and stays out of pipes, logs and saved output."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import layouts
from tests.support.servers import notebook

SLOW_DRIVER = "cuinit_ms=4000"
RESULT = "TensorFlow 2.21.0 is ready"
COMMANDS = {
    "command": ["-m", "ipygpu", "check"],
    "ipython": ["-m", "IPython", "--ext", "ipygpu", "-c", "%gpucheck"],
}


@pytest.fixture
def env(env):
    return env.with_ipygpu()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_log_gets_the_result_alone(lab, env, command):
    done = lab.run(env.python, *COMMANDS[command], STANDIN=SLOW_DRIVER)
    assert (done.stdout.count(RESULT), done.stderr) == (1, "")
    assert "Waiting for" not in done.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_a_terminal_shows_progress_and_early_findings_while_the_result_goes_to_a_pipe(lab, env, command):
    env.uninstall("libcufft.so*")
    ours, theirs = pty.openpty()
    done = subprocess.run(
        [env.python, *COMMANDS[command]],
        env=lab.variables(STANDIN=SLOW_DRIVER),
        cwd=lab.work,
        stdout=subprocess.PIPE,
        stderr=theirs,
        text=True,
        check=False,
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends a terminal's output with an error
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"Waiting for the driver" in shown
    assert b"cuFFT is not installed" in shown
    assert "✓ driver" in done.stdout
    assert "Waiting for" not in done.stdout


def test_captured_output_is_the_result_alone(lab, env):
    kernel = lab.kernel_in(env, STANDIN=SLOW_DRIVER)
    kernel.run("%%capture captured\n%gpucheck")
    (shown,) = kernel.value("[output.data['text/plain'] for output in captured.outputs]")
    assert RESULT in shown


def test_jupyter_run_prints_the_result_alone(lab, env):
    lab.register("ml", env.python)
    script = layouts.write(lab.work / "check.py", "%load_ext ipygpu\n%gpucheck")
    path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
    arguments = ["--kernel=ml", "--transport=ipc", "--ip=socket", script]  # another test could take a port
    done = lab.run(sys.executable, "-m", "jupyter", "run", *arguments, STANDIN=SLOW_DRIVER, PATH=path)
    assert done.stdout.count(RESULT) == 1
    assert "Waiting for" not in done.stdout + done.stderr


def test_nbconvert_saves_the_result_alone(lab, env):
    lab.register("ml", env.python)
    path = layouts.write(lab.work / "a.ipynb", notebook(["%load_ext ipygpu\n%gpucheck --json"], "ml"))
    no_ports = ["--KernelManager.transport=ipc", "--KernelManager.ip=socket"]  # another test could take a port
    arguments = ["--to=notebook", "--execute", "--stdout", *no_ports, path]
    done = lab.run(sys.executable, "-m", "nbconvert", *arguments, STANDIN=SLOW_DRIVER)
    outputs = json.loads(done.stdout)["cells"][0]["outputs"]
    assert {output["output_type"] for output in outputs} == {"stream"}
    assert RESULT in json.loads("".join(line for output in outputs for line in output["text"]))["summary"]
