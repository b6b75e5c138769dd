"""Joining a cell's lines with a GPU's events, and judging the whole cell, on constructed captures."""

import json
import re

import pytest

import ipygpu
from tests.support import cells
from tests.support.lab import codes, faults


@pytest.fixture
def training(tmp_path):
    return lambda *arguments, **keywords: ipygpu.load_profile(cells.training(tmp_path / "run", *arguments, **keywords))


def by_line(profile):
    return {line["line"]: line for line in profile.to_dict()["lines"]}


def test_the_gpus_idle_time_goes_to_the_line_that_ran_meanwhile(training):
    profile = training()
    assert profile.summary == "71% of each step is in `clean`, line 2, while the GPU waits."
    lines = profile.to_dict()["lines"]
    assert [(line["line"], line["function"], line["ms"], line["gpu_idle_ms"]) for line in lines] == [
        (2, "clean", 40 * 71, 21 * 71),
        (5, "<module>", 40 * 27, 0),
        (4, "<module>", 40 * 2, 21 * 2),
    ]
    assert (lines[0]["file"], lines[0]["source"], lines[2]["with_calls_ms"]) == ("<cell>", "return tidy(rows)", 40 * 73)
    assert "Make `clean`, line 2 cheaper" in profile.findings[0].fix.text


@pytest.mark.parametrize(("gpu", "bottleneck"), [(40, "host"), (400, "device")])
def test_a_line_that_only_waits_for_the_gpu_is_not_called_slow(tmp_path, gpu, bottleneck):
    cell = cells.Builder()
    for _ in range(10):
        start = cell.now
        cell.run("clean", 30)
        cell.run("launch", 25)
        cell.trace("kernel", "gemm", gpu)
        cell.trace("cuda_runtime", "cudaStreamSynchronize", gpu)
        cell.run("item", gpu)
        cell.end_step(start)
    profile = ipygpu.load_profile(cell.save(tmp_path / "run"))
    costliest = profile.to_dict()["lines"][0]
    assert (profile.bottleneck, costliest["line"], costliest["waiting_ms"]) == (bottleneck, 5, costliest["ms"])
    assert "loss.item()  <- waits for the GPU's earlier work" in repr(profile)
    assert "line 5" not in profile.summary + str(profile.findings)


def test_python_that_runs_while_the_gpu_works_is_not_blamed(tmp_path):
    cell = cells.Builder()
    for _ in range(10):
        start = cell.now
        cell.trace("kernel", "gemm", 95)
        cell.run("clean", 100)
        cell.end_step(start)
    profile = ipygpu.load_profile(cell.save(tmp_path / "run"))
    assert (profile.bottleneck, faults(profile.to_dict()), by_line(profile)[2]["gpu_idle_ms"]) == ("device", [], 50)


def test_a_wait_for_workers_goes_to_their_lines_and_counts_once(training):
    profile = training(fetch=lambda step: 71, clean=lambda step: 0)
    assert profile.summary == "71% of each step waits for input, mostly for `clean`, line 2."
    lines = by_line(profile)
    assert (lines[2]["ms"], lines[2]["gpu_idle_ms"]) == (40 * 71, 21 * 71)
    assert (lines[3]["ms"], lines[3]["with_calls_ms"]) == (0, 40 * 71)
    assert sum(line["ms"] for line in lines.values()) == profile.to_dict()["cell"]["duration_ms"]


def test_the_verdict_is_about_the_whole_cell_and_the_released_keys_about_the_capture(training):
    found = training(100, fetch=lambda step: 200 if step >= 30 else 0, clean=lambda step: 1).to_dict()
    assert (found["steps"]["mean_ms"], found["breakdown"]["device"], found["breakdown"]["input"]) == (30, 0.9, 0)
    assert (found["cell"]["steps"]["count"], found["cell"]["steps"]["mean_ms"]) == (100, 170)
    assert found["cell"]["breakdown"]["input"] == pytest.approx(140 / 170)
    assert (found["bottleneck"], codes(found)) == ("input", ["input-bound", "steps-not-typical"])


def test_a_part_of_a_step_is_never_longer_than_the_step(training):
    profile = training(fetch=lambda step: 110 if step < 21 else 90, clean=lambda step: 0, gpu=1)
    step = profile.to_dict()["cell"]["steps"]["mean_ms"]
    waits = re.findall(r"(?:waits for input|waiting:?) +([\d.]+) ms a step", repr(profile))
    assert [0.95 * step < float(wait) < step for wait in waits] == [True, True]


@pytest.mark.parametrize(
    ("others", "wait", "is_named"),
    [(["held_out"], 0, True), (["held_out"], 300, False), ([None], 0, False), (["first", "second"], 0, False)],
    ids=["one named pipeline", "much of the wait is in the steps", "Keras's own pipeline", "two pipelines"],
)
def test_a_wait_outside_the_steps_goes_to_a_pipeline_only_if_that_is_clear(tmp_path, others, wait, is_named):
    serial = {"framework": "tensorflow", "kind": "tf.data", "features": ["map", "map with Python"]}
    trained_on = [serial | {"variable": "dataset", "steps": 10}]
    cell = cells.Builder()
    cell.details = {"trained_on": trained_on, "loaders": trained_on + [serial | {"variable": name} for name in others]}
    for _ in range(10):
        start = cell.now
        cell.run("load", wait)
        cell.run("launch", 2)
        cell.end_step(start)
    cell.run("load", 5000)
    profile = ipygpu.load_profile(cell.save(tmp_path / "run"))
    assert (profile.bottleneck, "num_parallel_calls" in repr(profile)) == ("input", is_named)


def test_a_line_that_slows_later_does_not_make_the_gpu_look_busier(tmp_path):
    cell = cells.Builder()
    for step in range(60):
        start = cell.now
        cell.trace("kernel", "gemm", 10)
        cell.run("clean", 10 if step < 30 else 190)
        cell.end_step(start)
    found = ipygpu.load_profile(cell.save(tmp_path / "run")).to_dict()
    assert (found["bottleneck"], found["cell"]["breakdown"]["device"]) == ("host", pytest.approx(0.1))


@pytest.mark.parametrize(
    ("slow_steps", "wait", "epochs", "bottleneck", "warm_up"),
    [
        ({0, 30, 60}, 3000, 3, "input", 0),  # each epoch fills a shuffle buffer
        ({0}, 3000, 1, "input", 30),  # and so would the next, if there were one
        ({0}, 3000, 3, "device", 3030),  # a cache comes before the buffer
        (range(30), 100, 3, "device", 3900),  # the first epoch fills a cache
        ({0}, 200, 1, "device", 230),  # the workers start
    ],
)
def test_warm_up_is_only_what_does_not_come_back(training, slow_steps, wait, epochs, bottleneck, warm_up):
    profile = training(90, fetch=lambda step: wait if step in slow_steps else 0, clean=lambda step: 1, epochs=epochs)
    assert (profile.bottleneck, profile.to_dict()["cell"]["warm_up_ms"]) == (bottleneck, warm_up)
    assert profile.summary.startswith("Only the first epoch is slow") == (warm_up > 1000)


def add_busy_steps(cell):
    for _ in range(10):
        start = cell.now
        cell.trace("kernel", "gemm", 100)
        cell.run("launch", 100)
        cell.end_step(start)


@pytest.mark.parametrize(("is_loading", "bottleneck"), [(False, "device"), (True, "input")])
def test_starting_the_workers_is_warm_up_but_a_slow_first_batch_is_not(tmp_path, is_loading, bottleneck):
    cell = cells.Builder()
    cell.load(3000 if is_loading else 10)
    cell.run("fetch", 3000)
    add_busy_steps(cell)
    assert ipygpu.load_profile(cell.save(tmp_path / "run")).bottleneck == bottleneck


def test_work_before_the_loop_is_not_warm_up(tmp_path):
    cell = cells.Builder()
    cell.run("clean", 9000)
    add_busy_steps(cell)
    profile = ipygpu.load_profile(cell.save(tmp_path / "run"))
    assert profile.summary == "90% of the cell is in `clean`, line 2, while the GPU waits."
    assert "outside-steps" in codes(profile.to_dict())


@pytest.mark.parametrize(("pauses", "summary"), [({9}, "of each step"), ({4, 9}, "of the cell")])
def test_one_stall_inside_fit_does_not_change_what_the_verdict_is_about(tmp_path, pauses, summary):
    cell = cells.Builder()
    for step in range(10):
        start = cell.now
        cell.trace("kernel", "gemm", 100)
        cell.run("launch", 100)
        cell.end_step(start)
        cell.run("launch", 3000 if step in pauses else 0)
    found = ipygpu.load_profile(cell.save(tmp_path / "run")).to_dict()
    assert (summary in found["summary"], "outside-steps" in codes(found)) == (True, True)


def test_the_users_code_stays_text(training):
    source = "<img src=x onerror=a()>$x$ ``` \x1b[2J"
    profile = training(sources={"<cell>": {"title": "<b>", "lines": {"2": source}}})
    assert "<img src=x" not in profile.to_html()
    assert "&lt;img src=x" in profile.to_html()
    assert "\x1b" not in repr(profile) + profile.to_markdown()
    assert "````text" in profile.to_markdown()


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"capture": "another.json"},
        {"taken": "yesterday"},
        {"start": "5"},
        {"end": 10**30},
        {"cores": 0},
        {"samples": [[1, 2, 99]]},
        {"samples": [[2, 1, 0]]},
        {"samples": [[1, 2]]},
        {"steps": [[1, 2, 0, 1]]},
        {"stacks": [{"activity": "dancing", "places": []}]},
        {"sources": {"<cell>": {"title": 7, "lines": {}}}},
        {"loaders": [{"framework": "torch"}]},
    ],
    ids=json.dumps,
)
def test_a_capture_opens_without_its_damaged_lines(training, change):
    found = training(**change).to_dict()
    assert (found["lines"], found["cell"], found["steps"]["mean_ms"]) == ([], None, 100)


@pytest.mark.parametrize("encode", [lambda text: "\ufeff" + text, lambda text: text.replace(",", ",\r\n") + "\r\n"])
def test_the_file_may_have_been_saved_again_on_windows(training, encode):
    profile = training()
    file = profile.path.with_name("ipygpu-cell.json")
    file.write_bytes(encode(file.read_text()).encode())
    assert ipygpu.load_profile(file).to_dict() == profile.to_dict()


def test_a_loader_of_a_kind_that_this_release_lacks_gets_general_advice(training):
    for framework in ("torch", "later"):
        loader = {"framework": framework, "kind": "new", "steps": 40}
        profile = training(fetch=lambda step: 71, clean=lambda step: 0, trained_on=[loader])
        assert profile.findings[0].fix.text
        profile.path.parent.rename(profile.path.parent.with_name(framework))
