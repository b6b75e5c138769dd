"""Captures that version 0.1.0 took of a loop that waits 30 ms for each batch, and what it said of them."""

import json

import pytest

import ipygpu
from tests.support.profiles import RELEASED


def without_wording(result, keys):
    """The findings' advice is wording too."""
    figures = {key: result[key] for key in keys if key not in ("path", "summary", "findings")}
    return figures, [(finding["code"], finding["severity"], finding["framework"]) for finding in result["findings"]]


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_released_capture_gives_the_same_figures(framework):
    expected = json.loads((RELEASED / framework / "expected.json").read_text())
    result = ipygpu.load_profile(RELEASED / framework).to_dict()
    assert without_wording(result, expected) == without_wording(expected, expected)
    assert (result["lines"], result["cell"]) == ([], None)
    assert (result["framework"], result["bottleneck"], result["capture"]["ended_by"]) == (framework, "input", "steps")


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_notes_are_saved_as_they_were(tmp_path, framework):
    profile = ipygpu.load_profile(RELEASED / framework)
    profile._capture.notes.save(tmp_path / profile.path.name)
    saved, released = (json.loads((folder / "ipygpu.json").read_text()) for folder in (tmp_path, profile.path.parent))
    assert saved == released
