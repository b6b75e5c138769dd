"""A folder of ranks: each one's breakdown, the stragglers, and the ranks that are not there."""

import json

import pytest

import ipygpu
from tests.support.gpu_runs import job
from tests.support.lab import codes
from tests.support.profiles import finding


def test_the_straggler_is_the_rank_with_least_time_in_collectives(tmp_path):
    profile = ipygpu.load_profile(job(tmp_path, [1000, 1200, 61_000, 900], clocks=[0, 90_000, -70_000, 0]))
    found = profile.to_dict()
    assert (found["stragglers"], profile.path.name) == ([2], "rank-2.json")
    assert found["summary"] == "The other ranks wait for rank 2. There, 66% of each step waits for input."
    assert [rank["bottleneck"] for rank in found["ranks"]] == [
        "communication",
        "communication",
        "input",
        "communication",
    ]
    assert [sum(rank["breakdown"].values()) for rank in found["ranks"]] == pytest.approx([1] * 4)
    assert "rank 2: spends 60 ms a step more waiting for input than rank 0" in finding(found, "stragglers")["evidence"]
    assert "rank 2 (straggler)" in repr(profile)


@pytest.mark.parametrize(
    ("delays", "stragglers"),
    [
        ([1000, 1500], []),
        ([1000, 21_000], [1]),
        ([1000, 1100, 2000, 1300, 900, 2500, 1000, 1000], []),
        ([1000, 40_000, 1000, 1000, 1000, 50_000, 1000, 7000], [5, 1]),
        ([1000, 30_000, 30_000, 30_000], []),
    ],
    ids=["even", "one of two", "jitter", "two, the latest first", "one is only early"],
)
def test_who_straggles(tmp_path, delays, stragglers):
    profile = ipygpu.load_profile(job(tmp_path, delays))
    assert profile.to_dict()["stragglers"] == stragglers
    assert profile.path.name == f"rank-{(*stragglers, 0)[0]}.json"


def test_a_bad_rank_and_absent_ones_lose_none_of_the_others(tmp_path):
    job(tmp_path, [1000, 1000, 1000, 1000, 30_000], world_size=9)
    (tmp_path / "rank-2.json").unlink()
    first = tmp_path / "rank-0.json"
    first.write_bytes(first.read_bytes()[:-200])
    found = ipygpu.load_profile(tmp_path).to_dict()
    assert [rank["rank"] for rank in found["ranks"]] == [1, 3, 4]
    assert (found["stragglers"], found["unreadable_ranks"], found["missing_ranks"]) == ([4], [0], [2, 5, 6, 7, 8])
    assert "absent: ranks 2 and 5 to 8" in finding(found, "ranks-missing")["evidence"]
    assert "cut short" in finding(found, "ranks-unreadable")["evidence"][0]


def test_one_ranks_file_opens_alone_and_points_to_the_others(tmp_path):
    profile = ipygpu.load_profile(job(tmp_path, [1000, 61_000]) / "rank-0.json")
    found = profile.to_dict()
    assert (found["ranks"], found["stragglers"], codes(found)) == (None, [], ["communication-bound"])
    assert "rank 0 of 2" in repr(profile)
    assert "every rank's capture" in found["findings"][0]["fix"]["text"]


def test_the_page_of_many_ranks_is_small_and_shows_the_straggler_at_once(tmp_path):
    profile = ipygpu.load_profile(job(tmp_path, [1000] * 63 + [30_000]))
    assert "rank 63 (straggler)" in repr(profile)
    assert "rank 62" in profile.to_html()
    assert len(json.dumps([profile.to_html(), profile._timeline().plotly(), repr(profile)])) < 1_000_000


def test_an_impossible_world_size_counts_as_unknown(tmp_path):
    found = ipygpu.load_profile(job(tmp_path, [1000, 30_000], world_size=10**12)).to_dict()
    assert ([rank["rank"] for rank in found["ranks"]], found["missing_ranks"]) == ([0, 1], [])
