"""What a slow repair shows while it works, and what it says when it is interrupted."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import layouts
from tests.support.lab import faults

SLOW_DRIVER = "cuinit_ms=1500"
PLANNING = "Working out the repair"
LIBRARY_PATH = "__import__('os').environ['LD_LIBRARY_PATH']"
# It interrupts only the kernel, and not the child in which the repair is tried first.
INTERRUPTING_LIBRARY = """
#include <signal.h>
#include <unistd.h>
__attribute__((constructor)) void interrupt(void) {{ if (getpid() == {pid}) raise(SIGINT); }}
"""


@pytest.fixture
def env(env):
    layouts.asker(env.site, without=["cusolver"])
    return env.with_ipygpu()


def progress_of(cell):
    return [" ".join(display["text/plain"].split()) for display in cell.displays[:-1]]


def progress_in_a_terminal(lab, *arguments, **variables):
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "ipygpu", *arguments]
    shown = b""
    with subprocess.Popen(argv, env=lab.variables(**variables), cwd=lab.work, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends a terminal with an error
            while chunk := terminal.read(4096):
                shown += chunk
    return shown.decode().splitlines()


def test_a_kernel_is_not_shown_as_repaired_before_it_is(lab, env):
    shown = progress_of(lab.kernel_in(env, STANDIN=SLOW_DRIVER).run("%gpufix --dry-run"))
    assert any("cuSOLVER is installed" in text for text in shown)
    assert not [text for text in shown if "✓ 7 CUDA libraries" in text]
    assert PLANNING in shown[-1]


@pytest.mark.parametrize("platform", [{}, {"COLAB_RELEASE_TAG": "release"}], ids=["kernelspec", "first cell"])
def test_saving_does_not_show_a_fault_that_the_running_kernel_has_lost(lab, env, platform):
    kernel = lab.kernel_in(env, STANDIN=SLOW_DRIVER, **platform)
    kernel.run("%gpufix")
    (shown,) = progress_of(kernel.run("%gpufix --save"))
    assert (PLANNING in shown, "cuSOLVER" in shown) == (True, False)


def test_the_command_shows_only_faults_that_its_target_has(lab, env):
    """It also tries the kernel under a server with no variables, where the driver is out of reach."""
    lab.register("ml", env.python)
    findings = lab.json("check", "--kernel", "ml")["findings"]
    titles = [finding["title"] for finding in findings if finding["severity"] != "info"]
    shown = progress_in_a_terminal(lab, "fix", "--kernel", "ml", STANDIN=SLOW_DRIVER)
    assert [line.strip() for line in shown if not line.startswith("…")] == titles
    assert PLANNING in shown[-1]


def kernel_that_is_interrupted(lab, env, times):
    """Three libraries need a repair. Each of the first `times` interrupts the kernel as it loads."""
    layouts.asker(env.site, without=["cuda_runtime", "cufft", "cuda_cupti"])
    kernel = lab.kernel_in(env)
    plan = kernel.json("%gpufix --dry-run")["changes"]
    sonames = [os.path.basename(change) for change in plan if change.startswith("Preload")]
    assert len(sonames) == 3
    for soname in sonames[:times]:
        layouts.library(env.files(soname)[0], INTERRUPTING_LIBRARY.format(pid=kernel.pid))
    return kernel, sonames


def test_an_interrupt_waits_until_the_libraries_are_loaded_and_the_variables_set(lab, env):
    kernel, sonames = kernel_that_is_interrupted(lab, env, times=1)
    cell = kernel.run("%gpufix", ok=False)
    assert "Interrupted, but the whole repair was made" in cell.stream("stderr")
    assert cell.of("error") == []
    assert [kernel.value(layouts.opens(env, soname)) for soname in sonames] == [True, True, True]
    assert all(str(env.files(soname)[0].parent) in kernel.value(LIBRARY_PATH) for soname in sonames)
    assert faults(kernel.json("%gpucheck")) == []


def test_a_second_interrupt_stops_at_once_and_says_how_far_the_repair_got(lab, env):
    kernel, sonames = kernel_that_is_interrupted(lab, env, times=2)
    message = kernel.run("%gpufix", ok=False).stream("stderr")
    assert [kernel.value(layouts.opens(env, soname)) for soname in sonames] == [True, True, False]
    assert kernel.value(LIBRARY_PATH) == str(lab.driver)
    assert "and cuFFT. Not loaded: CUPTI. Not set: " in message
    assert "LD_LIBRARY_PATH. Restart the kernel" in message


def test_in_python_it_is_still_an_interrupt(lab, env):
    kernel, _ = kernel_that_is_interrupted(lab, env, times=1)
    reply = kernel.run("import ipygpu; ipygpu.fix()", ok=False).reply
    assert (reply["ename"], "the whole repair was made" in reply["evalue"]) == ("KeyboardInterrupt", True)


def test_an_interrupt_during_the_last_check_says_that_the_kernel_was_changed(lab, env):
    kernel = lab.kernel_in(env, STANDIN=SLOW_DRIVER)
    kernel.run(f"""
import os, psutil, signal, threading, time
def interrupt_the_check_after_the_repair():
    while os.environ["LD_LIBRARY_PATH"] == {str(lab.driver)!r} or not psutil.Process().children():
        time.sleep(0.01)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
threading.Thread(target=interrupt_the_check_after_the_repair, daemon=True).start()
""")
    assert "Interrupted, but the whole repair was made" in kernel.run("%gpufix", ok=False).stream("stderr")
    assert kernel.value(layouts.opens(env, "libcusolver.so.11")) is True


def test_an_interrupt_before_the_repair_changes_nothing(lab, env):
    kernel = lab.kernel_in(env, STANDIN="cuinit_ms=100000")
    cell = kernel.run("%gpufix --timeout 200", ok=False, interrupt_on="display_data")
    assert cell.stream("stderr").strip() == "UsageError: Interrupted."
    assert kernel.value(layouts.opens(env, "libcusolver.so.11")) is False
