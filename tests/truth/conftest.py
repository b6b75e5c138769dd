import collections
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.lab import Lab
from tests.truth import installs
from tests.truth.hearing import Hearing


def pytest_generate_tests(metafunc):
    """A module's INSTALLS is the start of the names of the installs that it applies to."""
    if "install" in metafunc.fixturenames:
        names = [
            name for name in installs.chosen(metafunc.config) if name.startswith(metafunc.module.INSTALLS)
        ]
        left_out = pytest.param(
            None, marks=pytest.mark.skip(reason=f"add {metafunc.module.INSTALLS} to --installs")
        )
        metafunc.parametrize("install", names or [left_out])


@pytest.fixture
def lab(driver):
    """Beside the cache, because hard links can't cross file systems."""
    installs.CACHE.mkdir(parents=True, exist_ok=True)
    lab = Lab(Path(tempfile.mkdtemp(prefix="lab-", dir=installs.CACHE)), driver)
    yield lab
    lab.close()
    shutil.rmtree(lab.root)


@pytest.fixture
def env(lab, install):
    return installs.clone(installs.get(install), lab.root / "ml")


@pytest.fixture
def court(lab, env, install, record_property):
    return Hearing(lab, env, install, record_property)


def pytest_terminal_summary(terminalreporter):
    tally = collections.Counter()
    for outcome in ("passed", "failed"):
        for report in terminalreporter.stats.get(outcome, []):
            facts = dict(report.user_properties)
            if "judge" in facts:
                tally[facts["install"], f"judged by {facts['judge']}", outcome] += 1
            if facts.get("repaired"):
                tally[facts["install"], "repairs confirmed", outcome] += 1
    for (install, what, outcome), number in sorted(tally.items()):
        terminalreporter.write_line(
            f"{install}: {number} {what} ({'agree' if outcome == 'passed' else 'DISAGREE'})"
        )
