"""Claims in a real folder. These need no driver, so they run on Windows too."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from ipygpu.picking.claims import LIFETIME_SECONDS, Claims

GIB = 2**30
CLAIM = "import sys; from ipygpu.picking.claims import Claims; Claims().place(sys.argv[1:], 3 * 2**30)"
# Each waits for a line, and then picks from four equal GPUs as fast as it can.
RACE = """
import os, sys
from ipygpu.nvidia.nvml import Gpu
from ipygpu.nvidia.readings import Reading
from ipygpu.picking.choosing import Chooser
from ipygpu.picking.request import Request
if sys.argv[1:]:
    os.umask(0o077)
    os.setuid(int(sys.argv[1]))
print(flush=True)
for round in sys.stdin:
    gpus = tuple(Gpu(str(index), f"GPU-{index}-{round}", "GPU", 0, 2**30) for index in range(4))
    choice = Chooser(Request(), None, None)._claim(Reading(gpus), {gpu.uuid for gpu in gpus}, True)
    print(choice.chosen[0].gpu.index, flush=True)
"""


@pytest.fixture
def folder(monkeypatch):
    """Like /tmp: everyone can write to it, and nobody can remove another's files."""
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o1777)
        monkeypatch.setenv("TMPDIR", path)
        monkeypatch.setattr(tempfile, "tempdir", path)
        yield Path(path)


def claim_elsewhere(*uuids):
    subprocess.run([sys.executable, "-c", CLAIM, *uuids], check=True)


def date(file, seconds_from_now):
    os.utime(file, (time.time() + seconds_from_now,) * 2)


def test_a_claim_outlives_its_process_and_then_expires(folder):
    claim_elsewhere("MIG-GPU-a/1/0")
    (claim,) = Claims().of_others()
    assert (claim.is_on("MIG-GPU-a/1/0"), claim.is_on("GPU-b"), claim.memory) == (True, False, 3 * GIB)
    (file,) = folder.iterdir()
    date(file, 10 * LIFETIME_SECONDS)
    assert Claims().of_others() == []
    date(file, -LIFETIME_SECONDS - 1)
    assert (Claims().of_others(), file.exists()) == ([], False)


def test_a_process_replaces_its_own_claim(folder):
    Claims().place(["GPU-a"], 0)
    (earlier,) = folder.iterdir()
    claims = Claims()
    claims.place(["GPU-b"], 0)
    assert claims.of_others() == []
    claims.drop_earlier()
    assert (earlier.exists(), len(list(folder.iterdir()))) == (False, 1)


def test_what_only_looks_like_a_claim_is_left_alone(folder):
    name = f"ipygpu-claim1-{'a' * 16}-0-{'b' * 16}-0000000"
    (folder / f"{name}1").mkdir()
    (folder / "ipygpu-claim1-garbage").write_bytes(b"\xff" * 99)
    (folder / "precious").write_text("kept")
    if sys.platform != "win32":
        (folder / f"{name}2").symlink_to(folder / "precious")
        os.mkfifo(folder / f"{name}3")
    before, claims = sorted(folder.iterdir()), Claims()
    assert (claims.of_others(), claims.problem, sorted(folder.iterdir())) == ([], None, before)
    assert (folder / "precious").read_text() == "kept"


def test_a_folder_that_is_gone_is_a_problem_and_no_error(folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "gone"))
    claims = Claims()
    claims.place(["GPU-a"], 0)
    assert claims.problem
    assert claims.of_others() == []
    claims.withdraw()


@pytest.mark.parametrize("users", [None, range(60_001, 60_005)], ids=["one user", "four users"])
def test_pickers_that_are_released_together_never_share(folder, users):
    if users and (sys.platform == "win32" or os.getuid()):
        pytest.skip("only root can act as other users")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    arguments = [[str(user)] for user in users] if users else [[]] * 4
    pickers = [subprocess.Popen([sys.executable, "-c", RACE, *user], **pipes) for user in arguments]
    try:
        assert [picker.stdout.readline() for picker in pickers] == ["\n"] * 4
        for number in range(30):
            for picker in pickers:
                print(number, file=picker.stdin, flush=True)
            assert sorted(picker.stdout.readline() for picker in pickers) == ["0\n", "1\n", "2\n", "3\n"]
            for file in folder.iterdir():  # the next round finds files that it may not be able to remove
                date(file, -LIFETIME_SECONDS)
    finally:
        for picker in pickers:
            picker.communicate()
    assert len({file.stat().st_uid for file in folder.iterdir()}) == (4 if users else 1)
