"""`ipygpu watch` in a real pseudo-terminal, over the stand-in driver."""

import csv
import json
import re
import signal
import sys

import psutil
import pytest

from tests.support.gpu_processes import gpu_process
from tests.support.servers import Scenario, until
from tests.support.terminal import WATCH, Terminal

LOST, MISMATCH = "The GPU has fallen off the bus.", "The NVIDIA driver was updated, and the machine needs a reboot."


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_eight_gpus_fit_with_their_holders_and_follow_a_resize(lab):
    pids = [gpu_process(lab, f"job-{number}") for number in range(12)]
    busy = (0, 1, 2, 4, 5, 7)
    held = ";".join(
        f"gpu{gpu}.procs={pids[place]}:8192,{pids[place + 6]}:2048;gpu{gpu}.used_mib=10240;gpu{gpu}.util=90"
        for place, gpu in enumerate(busy)
    )
    terminal = Terminal(lab, *WATCH, STANDIN=f"count=8;gpu1.throttle=32;{held}", COLUMNS=200, LINES=200)
    names = [f"job-{number} ({pid})" for number, pid in enumerate(pids)]
    text = terminal.shows("2 of 8 GPUs free: 3, 6", *names, "q quits", without=["No room"])
    assert re.findall(r"^(\d) +free ", text, re.MULTILINE) == ["3", "6"]
    assert re.search(r"\n1 .* 10.0 / 16.0 GiB +90% +35°C +50 / 250 W +heat\n.* 8.0 GiB +job-1 ", text)

    terminal.resize(80, 12)
    text = terminal.shows("No room for 6 holders", *names[:6], "+1 more")
    assert re.findall(r"^(\d) ", text, re.MULTILINE)[1:] == list("01234567")
    terminal.resize(50, 6)
    terminal.shows("2 of 8 GPUs free: 3, 6", "No room for GPUs 4 to 7")
    terminal.resize(1, 1)
    terminal.resize(120, 40)
    text = terminal.shows(*names, "q quits", without=["No room", "more"])
    assert text.splitlines()[-1].endswith("q quits")


def test_it_follows_the_readings_and_sends_only_what_changes(lab):
    pid = gpu_process(lab, "trainer")
    scenario = Scenario(lab, f"count=8;procs={pid}:4096;used_mib=4096;util=50")
    terminal = Terminal(lab, *WATCH)
    terminal.shows("No GPU is free", "q quits")
    whole = len(terminal.received)
    scenario.set(f"count=8;procs={pid}:4096;used_mib=4096;util=50;gpu3.util=77")
    terminal.shows(" 77% ")
    assert b"trainer" not in terminal.received[whole:]
    scenario.set("count=8")
    text = terminal.shows("All 8 GPUs are free", without=["trainer", "4.0", "■"])
    assert len(re.findall(r"^\d +free ─+ +0.0 / 16.0 GiB +0% +35°C +50 / 250 W$", text, re.MULTILINE)) == 8


def test_one_gpu_gets_charts_and_a_simulated_one_says_so(lab):
    Terminal(lab, *WATCH, "--demo", STANDIN="count=0").shows("SIMULATED", "simulated training job", "Memory, last", "█")


@pytest.mark.parametrize("ending", ["q", "\x03", "SIGTERM", "SIGHUP"])
def test_each_ending_leaves_the_terminal_as_it_was(lab, ending):
    terminal = Terminal(lab, "sh", "-c", 'echo earlier output; exec "$@"', "sh", *WATCH)
    terminal.shows("The GPU is free", without=["earlier output"])
    assert not terminal.is_as_it_was
    if ending.startswith("SIG"):
        terminal.process.send_signal(getattr(signal, ending))
    else:
        terminal.type(ending)
    assert terminal.status() == 0
    assert terminal.is_as_it_was
    assert terminal.text.strip() == "earlier output"


def test_other_keys_do_nothing_and_a_closed_window_ends_it(lab):
    terminal = Terminal(lab, "sh", "-c", 'exec "$@" 2>errors', "sh", *WATCH)
    terminal.shows("The GPU is free")
    terminal.type("xyz\x1bOQ\x0c")  # with F2, and then Ctrl-L
    until(lambda: terminal.received.count(b"The GPU is free") > 1)
    terminal.shows("The GPU is free", without=["xyz"])
    terminal.hang_up()
    assert terminal.status() == 0
    assert (lab.work / "errors").read_text() == ""


def test_ctrl_z_gives_the_terminal_back_and_the_log_goes_on_in_the_background(lab):
    terminal = Terminal(lab, "sh", "-i", PS1="prompt> ")
    terminal.shows("prompt>")
    terminal.type(f"{' '.join(WATCH)} --log gpu.csv\n")
    terminal.shows("The GPU is free", "Logging to gpu.csv")
    (job,) = psutil.Process(terminal.process.pid).children()
    terminal.type("\x1a")
    terminal.shows("Stopped", without=["The GPU is free"])
    assert terminal.has_usual_screen
    terminal.type("echo typed-$((6 * 7)); bg\n")
    terminal.shows("$((6 * 7))", "typed-42")  # so keys are echoed again
    rows = len(rows_of(lab.work / "gpu.csv"))
    until(lambda: len(rows_of(lab.work / "gpu.csv")) > rows + 1)
    assert terminal.has_usual_screen
    assert job.status() != psutil.STATUS_STOPPED
    terminal.type("fg\n")
    terminal.shows("The GPU is free", without=["typed-42"])
    terminal.type("q")
    until(lambda: not job.is_running())
    terminal.type("echo status-$?\n")
    terminal.shows("typed-42", "status-$?", "status-0")
    assert terminal.has_usual_screen


def test_each_fault_shows_its_reason_and_the_view_recovers(lab):
    scenario = Scenario(lab, "count=0")
    terminal = Terminal(lab, *WATCH)
    terminal.shows("The NVIDIA driver lists no GPU.", "ipygpu check", "--demo")
    scenario.set("count=2;gpu1.error=15")
    terminal.shows("1 of 2 GPUs free: 0", "1 can't be read", f"1    {LOST}", without=["lists no GPU"])
    scenario.set("count=2;error=18;nvmlinit=18")
    terminal.shows(MISMATCH, "ipygpu check", without=["free", "16.0 GiB"])
    scenario.set("count=2")
    terminal.shows("All 2 GPUs are free", without=[MISMATCH])


def test_a_hung_driver(lab):
    """In one test, so that the waits for each form of the command overlap."""
    once = lab.start(*WATCH, "--once", STANDIN="hang=1")
    once_as_json = lab.start(*WATCH, "--once", "--json", STANDIN="nvmlinit_ms=600000")
    from_the_start = Terminal(lab, *WATCH, STANDIN="hang=1")
    scenario = Scenario(lab, "count=2")
    terminal = Terminal(lab, *WATCH, "--log", "gpu.csv")
    series = lab.start(*WATCH, "--json")
    terminal.shows("All 2 GPUs are free")
    assert json.loads(series.stdout.readline())["status"] == "ok"

    scenario.set("count=2;hang=1")
    terminal.shows("OLD readings, from", "The NVIDIA driver has not answered for", "16.0 GiB", without=["free"])
    stalled = next(sample for sample in map(json.loads, series.stdout) if sample["status"] == "stalled")
    assert stalled["fresh"] is False
    until(lambda: "stalled" in (lab.work / "gpu.csv").read_text())
    scenario.set("count=2")
    terminal.shows("All 2 GPUs are free", without=["OLD", "not answered"])

    from_the_start.shows("The NVIDIA driver has not answered for")
    from_the_start.type("\x03")
    assert from_the_start.status() == 0
    assert from_the_start.is_as_it_was
    assert "The NVIDIA driver has not answered for" in once.stdout.read()
    assert json.loads(once_as_json.stdout.read())["status"] == "stalled"
    assert (once.wait(), once_as_json.wait()) == (1, 1)


def test_names_stay_text(lab):
    names = [
        "[bold red]x:smile:.ipynb",
        "\x1b[2J\x1b]0;title\x07.ipynb",
        "模型训练" * 12 + "甲.ipynb",
        "模型训练" * 12 + "乙.ipynb",
    ]
    pids = [gpu_process(lab, JPY_SESSION_NAME=name) for name in names]
    scenario = f"used_mib=4096;procs={','.join(f'{pid}:1024' for pid in pids)};name=\x1b[31mGPU"
    terminal = Terminal(lab, *WATCH, STANDIN=scenario)
    terminal.shows(names[0], r"\x1b[2J\x1b]0;title\x07.ipynb", r"\x1b[31mGPU", "甲.ipynb", "乙.ipynb", "q quits")
    assert terminal.screen.title == ""


def test_no_colour_and_ascii(lab):
    pid = gpu_process(lab, JPY_SESSION_NAME="é.ipynb")
    scenario = f"count=2;gpu0.used_mib=8192;gpu0.procs={pid}:8192"
    coloured = Terminal(lab, *WATCH, STANDIN=scenario)
    plain = Terminal(lab, *WATCH, STANDIN=scenario, NO_COLOR=1, PYTHONIOENCODING="ascii")
    coloured.shows("é.ipynb", "q quits")
    assert b"38;5;" in coloured.received
    assert "?" not in plain.shows("1 of 2 GPUs free: 1", "##########..........", r"\xe9.ipynb", "q quits")
    assert set(re.findall(rb"\x1b\[([\d;]*)m", plain.received)) <= {b"0", b"1", b"2"}
    assert plain.received.isascii()


def test_a_dumb_terminal_and_a_pipe_get_one_reading_with_no_escape_codes(lab):
    terminal = Terminal(lab, *WATCH, TERM="dumb")
    name = "long-" * 30 + ".ipynb"
    done = lab.cli("watch", STANDIN=f"procs={gpu_process(lab, JPY_SESSION_NAME=name)}:9", FORCE_COLOR=1)
    assert (done.returncode, terminal.status()) == (0, 0)
    assert name in done.stdout
    assert "ssh -t" in done.stderr
    terminal.shows("The GPU is free", "This is one reading.")
    assert b"\x1b" not in terminal.received + done.stdout.encode()


def test_a_notebook_gets_one_reading_and_is_pointed_to_the_panel(lab):
    lab.register("plain", sys.executable)
    shown = lab.kernel("plain").run(f"!{' '.join(WATCH)}").stream("stdout")
    assert "The GPU is free" in shown
    assert "%gpuwatch" in shown
    assert not re.search(r"\x1b\[[\d;?]*[^\d;?m]", shown)  # colours only


@pytest.mark.parametrize(
    ("scenario", "status", "said"),
    [
        ("count=2", 0, "All 2 GPUs"),
        ("count=0", 1, "no GPU"),
        ("count=2;gpu1.error=15", 1, LOST),
        ("nvmlinit=18", 1, MISMATCH),
    ],
)
def test_the_status_of_one_reading(lab, scenario, status, said):
    done = lab.cli("watch", "--once", STANDIN=scenario)
    assert (done.returncode, done.stderr) == (status, "")
    assert said in done.stdout


def test_one_line_of_json_waits_for_a_slow_driver_and_is_logged(lab):
    done = lab.cli("watch", "--once", "--json", "--log", "gpu.csv", STANDIN="count=2;gpu0.util=90;nvmlinit_ms=300")
    (sample,) = map(json.loads, done.stdout.splitlines())
    assert (sample["status"], sample["fresh"]) == ("ok", True)
    assert [device["is_free"] for device in sample["devices"]] == [False, True]
    assert len(rows_of(lab.work / "gpu.csv")) == 2


def test_a_series_of_json_ends_quietly_when_its_pipe_closes(lab):
    process = lab.start("bash", "-c", 'set -o pipefail; "$@" | head -n 2', "bash", *WATCH, "--json")
    output, errors = process.stdout.read(), process.stderr.read()
    first, second = map(json.loads, output.splitlines())
    assert (first["status"], second["status"], errors, process.wait()) == ("ok", "ok", "", 0)
    assert first["time"] < second["time"]


def test_with_no_terminal_a_log_goes_on_until_it_is_ended(lab):
    process = lab.start(*WATCH, "--log", "gpu.csv")
    assert "Logging to gpu.csv" in process.stderr.readline()
    until(lambda: len(rows_of(lab.work / "gpu.csv")) > 1)
    process.terminate()
    assert process.stdout.read().count("The GPU is free") == 1
    assert process.wait() == 0


def test_a_log_that_fails_is_reported(lab):
    done = lab.cli("watch", "--log", "logs/gpu.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert "its folder does not exist" in done.stderr
    (lab.work / "logs").mkdir()
    terminal = Terminal(lab, *WATCH, "--log", "logs/gpu.csv")
    terminal.shows("Logging to logs/gpu.csv", "The GPU is free")
    (lab.work / "logs").rename(lab.work / "moved")
    terminal.shows("exist.", "The GPU is free", without=["Logging to"])
