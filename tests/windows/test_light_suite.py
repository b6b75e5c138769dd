"""The light suite's portable tests, on Windows Python under Wine. Those that need the Linux stand-in skip there."""

import re

import pytest

from tests.windows import build

pytestmark = [pytest.mark.wine, pytest.mark.timeout(1500)]
NOT_PORTABLE_FILES = {
    "a browser": ["browser"],
    "a Unix terminal": ["display/test_progress.py", "doctor/repair/test_progress.py", "test_cli.py"],
    "Linux's /proc and users": ["doctor/gather/test_host.py", "monitor/test_readings.py"],
    "Linux's builds": ["truth", "windows", "test_install_cache.py"],
}


def test_they_pass(pc):
    ignored = [f"--ignore=tests/{path}" for paths in NOT_PORTABLE_FILES.values() for path in paths]
    # TensorFlow 2.10's protobuf warns about damaged input, which some of the tests give it.
    options = ["-q", "-p", "no:cacheprovider", "--tb=short", "-rfE", "-W", "ignore:Unexpected end-group tag"]
    pc.affinity = []  # one core would hide the races between threads
    done = pc.run(pc.python, "-m", "pytest", *options, *ignored, cwd=build.ROOT)
    assert done.returncode == 0, done.stdout[-8000:]
    print(done.stdout.splitlines()[-1])
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 800
