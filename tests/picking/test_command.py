"""`ipygpu pick`, over the stand-in driver."""

import json
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from ipygpu.picking.claims import LIFETIME_SECONDS
from tests.picking.machines import THREE, claim_files, flat, uuid
from tests.support.lab import Lab
from tests.support.servers import Scenario, until

VISIBLE = "CUDA_VISIBLE_DEVICES"
PICK = (sys.executable, "-m", "ipygpu", "pick")
SLURM = {"SLURM_JOB_ID": "7"}


def test_the_value_is_alone_on_stdout_and_the_reasons_are_on_stderr(lab):
    done = lab.cli("pick", "2", STANDIN=THREE + ";gpu0.name=A\x1b[2Jb")
    assert (done.returncode, done.stdout) == (0, "2,1\n")
    assert "Picked GPUs 2 and 1, with at least 12.1 GiB free on each." in done.stderr
    assert "nearly full" in done.stderr
    assert "\x1b" not in done.stderr


# fmt: off
VALUES = {
    "CUDA's order differs": (THREE + ";gpu2.speed=1", {}, uuid(2)),
    "it differs for other GPUs only": (THREE + ";gpu1.speed=1", {}, "2"),
    "the bus's order": (THREE + ";gpu2.speed=1", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "2"),
    "indices count in the whole set": (THREE, {VISIBLE: "1,0"}, "1"),
    "the variable's indices are CUDA's": (THREE + ";gpu2.speed=1", {VISIBLE: "1,2"}, uuid(1)),
    "UUID prefixes": (THREE, {VISIBLE: "GPU-a0,GPU-a1"}, "1"),
    "the list ends at an invalid entry": (THREE, {VISIBLE: "0,-1,2"}, "0"),
    "lost and prohibited": (THREE + ";gpu2.error=15;gpu1.compute_mode=2", {}, "0"),
    "MIG": ("count=2;gpu0.used_mib=16000;gpu1.mig=3;mig0.used_mib=900", {}, "MIG-1-1"),
    "named instances": ("mig=3;mig1.used_mib=900;mig2.used_mib=500", {VISIBLE: "MIG-0-1,MIG-0-2"}, "MIG-0-2"),
    "MIG mode with no instance": ("count=2;gpu0.mig_mode=1;gpu1.used_mib=16000", {}, "1"),
    "shared memory": ("notsupported=memory", {}, "0"),
    "CUDA crashes": (THREE + ";crash=cuinit", {}, uuid(2)),
    "CUDA fails, and UUIDs are named": (THREE + ";cuinit=999", {VISIBLE: "GPU-a1,GPU-a0"}, uuid(1)),
    "a privileged container": (THREE, {"NVIDIA_VISIBLE_DEVICES": f"{uuid(0)},{uuid(1)}"}, "1"),
    "a container that numbers afresh": ("count=2;gpu1.util=90", {"NVIDIA_VISIBLE_DEVICES": "1,5"}, "0"),
    "Slurm's variable": (THREE, SLURM | {"SLURM_JOB_GPUS": "1", VISIBLE: "1"}, "1"),
    "Slurm's cgroup": ("count=1", SLURM | {"SLURM_JOB_GPUS": "5"}, "0"),
}
FAILURES = {
    "no GPU": ("", "count=0", {}, 1, "There is no GPU to pick."),
    "no driver": ("--wait", "nvmlinit=9", {}, 1, "not loaded"),
    "empty": ("--wait", THREE, {VISIBLE: ""}, 1, "allows no GPU"),
    "-1": ("", THREE, {VISIBLE: "-1"}, 1, "allows no GPU"),
    "a repeat": ("", THREE, {VISIBLE: "1,1"}, 1, "allows no GPU"),
    "more than there are": ("4 --wait", THREE, {}, 1, "lists only 3"),
    "the driver's reserve is not free": ("--min-free 15", "used_mib=900;reserved_mib=400", {}, 1, "14.7 GiB"),
    "more than any has": ("--min-free 17 --wait", THREE, {}, 1, "none of the 3 GPUs"),
    "the only one is too small": ("--min-free 17", "", {}, 1, "GPU 0 can't suit (too small)"),
    "none has room": ("--min-free 13", THREE, {VISIBLE: "0,1"}, 1, "The nearest is GPU 1, with 12.1 GiB free."),
    "the time is up": ("3 --min-free 2 --timeout 0.1", THREE, {}, 1, "within 0.1 s: only 2"),
    "two MIG instances": ("2", "mig=3", {}, 1, "only picked alone"),
    "Slurm's variable is lost": ("", THREE, SLURM | {"SLURM_JOB_GPUS": "1"}, 1, "Slurm gave this job 1 GPU"),
    "Slurm gave none": ("", THREE, SLURM, 1, "Slurm gave this job no GPU"),
    "a mismatch": ("", "nvmlinit=18", {}, 2, "needs a reboot"),
    "indices without CUDA": ("", THREE + ";cuinit=999", {VISIBLE: "1"}, 2, "Only CUDA can say"),
    "nan": ("--min-free nan", THREE, {}, 2, "number of GiB"),
}
# fmt: on


# Starting Python takes longer than a pick, so one process runs the command for each row. CUDA starts in its children.
RUN_EACH = """
import json, os, sys, tempfile
from ipygpu import cli
start, answers = dict(os.environ), {}
for name, (arguments, variables) in json.loads(sys.argv[1]).items():
    os.environ.clear()
    os.environ.update(start | variables)
    tempfile.tempdir = tempfile.mkdtemp(dir=start["TMPDIR"])
    sys.stdout, sys.stderr = streams = [tempfile.TemporaryFile("w+") for _ in range(2)]
    status = cli.main(["pick", *arguments.split()])
    answers[name] = status, *(stream.seek(0) or stream.read() for stream in streams), os.listdir(tempfile.tempdir)
print(json.dumps(answers), file=sys.__stdout__)
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory, driver):
    """For each row: the exit status, the two streams, and the claims."""
    rows = {name: ("", variables | {"STANDIN": scenario}) for name, (scenario, variables, _) in VALUES.items()}
    rows |= {name: (row[0], row[2] | {"STANDIN": row[1]}) for name, row in FAILURES.items()}
    done = Lab(tmp_path_factory.mktemp("lab"), driver).run(sys.executable, "-c", RUN_EACH, json.dumps(rows))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", VALUES)
def test_the_value(answers, name):
    status, printed, reasons, claims = answers[name]
    assert (status, printed, len(claims)) == (0, VALUES[name][-1] + "\n", 1), reasons


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_prints_no_value_and_claims_nothing(answers, name):
    status, printed, reasons, claims = answers[name]
    assert (status, printed, claims) == (FAILURES[name][-2], "", [])
    assert FAILURES[name][-1] in flat(reasons)


def test_a_hung_driver(lab):
    done = lab.cli("pick", "--timeout", "0", STANDIN="hang=1")
    assert (done.returncode, done.stdout) == (2, "")
    assert "did not answer within 3 s" in done.stderr


def test_json(lab):
    result = lab.json("pick", "--min-free", "13", STANDIN=THREE)
    assert (result["schema"], result["outcome"], result["value"], result["uuids"]) == (1, "picked", "2", [uuid(2)])
    assert [(gpu["index"], gpu["is_free"], gpu["is_picked"], gpu["obstacle"]) for gpu in result["gpus"]] == [
        ("2", True, True, None),
        ("1", False, False, "memory"),
        ("0", False, False, "memory"),
    ]
    page = (Path(__file__).parents[2] / "docs/pick.md").read_text("utf-8")
    assert [key for key in (*result, *result["gpus"][0]) if f"`{key}`" not in page] == []
    failed = lab.cli("pick", "9", "--json", STANDIN=THREE)
    assert (failed.returncode, json.loads(failed.stdout)["value"]) == (1, None)


def test_the_documented_line_starts_the_job_only_with_a_gpu(lab):
    page = (Path(__file__).parents[2] / "docs/pick.md").read_text("utf-8")
    (line,) = re.findall(r"^gpus=.*", page, re.MULTILINE)
    programs = {"ipygpu": f'exec {shlex.quote(sys.executable)} -m ipygpu "$@"', "python": f'echo "on [${VISIBLE}]"'}
    for name, body in programs.items():
        (lab.work / name).write_text(f"#!/bin/sh\n{body}\n")
        (lab.work / name).chmod(0o755)
    lab.env["PATH"] = f"{lab.work}:{lab.env['PATH']}"
    assert lab.run("sh", "-c", line, STANDIN=THREE).stdout == "on [2]\n"
    failed = lab.run("sh", "-c", line, STANDIN="used_mib=16000")
    assert (failed.returncode, failed.stdout) == (1, "")


def test_pickers_that_start_together_get_different_gpus(lab):
    pickers = [lab.start(*PICK, STANDIN="count=4") for _ in range(4)]
    assert sorted(picker.communicate()[0] for picker in pickers) == ["0\n", "1\n", "2\n", "3\n"]


def test_a_claim_does_not_fail_a_pick_of_the_only_gpu(lab):
    first, second = (lab.json("pick", "--min-free", "12") for _ in range(2))
    assert (first["value"], second["value"], second["gpus"][0]["claims"]) == ("0", "0", 1)
    assert "no room for both" in second["notes"][-1]


def test_of_two_who_wait_for_one_gpu_the_second_waits_out_the_claim(lab):
    scenario = Scenario(lab, "used_mib=16000")
    waiters = [lab.start(*PICK, "--min-free", "12", "--wait") for _ in range(2)]
    assert {waiter.stderr.readline() for waiter in waiters} == {"… Waiting for 1 GPU with 12.0 GiB free.\n"}
    scenario.set("used_mib=0")
    (first,) = until(lambda: [waiter for waiter in waiters if waiter.poll() is not None])
    (second,) = set(waiters) - {first}
    assert first.stdout.read() == "0\n"
    scenario.set("count=0")  # a wait outlasts this
    assert "Waiting for the driver." in second.stderr.readline()
    long_ago = time.time() - LIFETIME_SECONDS
    for file in claim_files(lab):
        os.utime(file, (long_ago, long_ago))
    scenario.set("used_mib=0")
    assert (second.communicate()[0], second.returncode) == ("0\n", 0)


@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_a_picker_that_is_ended_after_its_claim_holds_nobody_up(lab, how):
    picker = lab.start(*PICK, STANDIN="cuinit_ms=700")
    until(lambda: claim_files(lab))
    picker.send_signal(getattr(signal, how))
    printed = picker.communicate()[0]
    if how == "SIGINT" and not printed:
        assert claim_files(lab) == []
    assert lab.cli("pick").stdout == "0\n"
