"""Facts travel: the JSON of one process's check can be judged by another."""

import json
import platform
from pathlib import Path

import pytest

from ipygpu import IpygpuError
from ipygpu.doctor.report import Report
from ipygpu.facts import serialise
from ipygpu.facts.tasks import Task
from tests.support import layouts


def test_a_report_replays_from_its_json(lab, env):
    layouts.asker(env.site, without=["cusolver", "cuda_cupti"])
    lab.bashrc("exit")
    report = lab.check(env)
    facts = serialise.from_dict(report["facts"])
    assert facts.hostname == platform.node()
    assert facts.lacks(Task.SHELL)
    assert Report(facts).to_dict() == report


def test_a_report_of_the_first_release_replays():
    saved = json.loads((Path(__file__).parent / "released-report.json").read_text())
    facts = serialise.from_dict(saved["facts"])
    replayed = Report(facts).to_dict()
    assert facts.lacks(Task.SHELL)
    assert replayed["facts"].keys() >= saved["facts"].keys()
    assert replayed["facts"]["unknown"] == saved["facts"]["unknown"]
    findings = [finding | {"library": None} for finding in saved["findings"]]
    assert replayed | {"facts": None} == saved | {"facts": None, "libraries": {}, "findings": findings}


@pytest.mark.parametrize("saved", [{}, [], {"target": 3, "interpreter": None}])
def test_other_json_is_refused(saved):
    with pytest.raises(IpygpuError, match="not the facts of a check"):
        serialise.from_dict(saved)
