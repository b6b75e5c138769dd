"""Captures that version 0.1.0 took of a loop that waits 30 ms for each batch, and what it said of them."""

import json

import pytest

import ipygpu
from tests.support.profiles import RELEASED


def without_wording(result):
    figures = {key: value for key, value in result.items() if key not in ("path", "summary", "findings")}
    findings = [
        (finding["code"], finding["severity"], finding["framework"], finding["fix"]["commands"])
        for finding in result["findings"]
    ]
    return figures, findings


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_released_capture_gives_the_same_figures(framework):
    expected = json.loads((RELEASED / framework / "expected.json").read_text())
    result = ipygpu.load_profile(RELEASED / framework).to_dict()
    assert without_wording(result) == without_wording(expected)
    assert (result["framework"], result["bottleneck"], result["capture"]["ended_by"]) == (framework, "input", "steps")


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_notes_are_saved_as_they_were(tmp_path, framework):
    profile = ipygpu.load_profile(RELEASED / framework)
    profile._capture.notes.save(tmp_path / profile.path.name)
    saved, released = (json.loads((folder / "ipygpu.json").read_text()) for folder in (tmp_path, profile.path.parent))
    assert saved == released
