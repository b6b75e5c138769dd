"""Opening captures, and what the analysis makes of them."""

import base64
import gzip
import json
import os
import random
import re
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ipygpu
from tests.support.captures import kineto, span, torch_steps, xplane
from tests.support.lab import codes
from tests.support.profiles import RELEASED

GOOD = kineto(torch_steps(waiting=700, computing=200))
HOST = xplane({"/host:CPU": {"python": [("a:MatMul", 0, 10)] * 50}})


@pytest.mark.parametrize(
    ("phases", "bottleneck", "summary"),
    [
        ({"waiting": 700, "computing": 200}, "input", "70% of each step waits for input."),
        ({"waiting": 100, "computing": 850}, "device", "The GPU is the limit: it computes for 85% of each step."),
        ({"copying": 400, "computing": 500}, "transfer", "40% of each step goes on copies to and from the GPU."),
        ({"compiling": 900, "computing": 50}, "compile", "90% of each step goes on tracing and compiling."),
        ({"computing": 50}, "host", "The GPU waits for the CPU: it is idle for 95% of each step."),
    ],
)
def test_bottlenecks(load, phases, bottleneck, summary):
    profile = load(kineto(torch_steps(**phases)))
    assert (profile.bottleneck, profile.summary) == (bottleneck, summary)
    assert [finding.code for finding in profile.findings] == [f"{bottleneck}-bound"]
    assert summary in repr(profile)


def test_waiting_for_input_is_free_while_the_gpu_works(load):
    events = torch_steps(waiting=700)
    events += [
        span("kernel", "gemm", event["ts"], 650, 7) for event in events if event["name"].startswith("ProfilerStep")
    ]
    assert load(kineto(events)).to_dict()["steps"]["input_fraction"] == pytest.approx(0.05)


def test_warm_up_is_kept_apart_and_a_nested_wait_counts_once(load):
    events = [("train", 0, 5000, {"step_num": 0}), ("CpuCompiler::RunBackend", 10, 4000), ("once:Init", 4500, 400)]
    for step, start in enumerate(range(5000, 5300, 100), 1):
        events += [("train", start, 100, {"step_num": step}), ("dense:MatMul", start + 80, 10)]
        events += [
            (name, start + 1, 60) for name in ("IteratorGetNextOp::DoCompute", "Iterator::Root", "Iterator::Prefetch")
        ]
    found = load(xplane({"/host:CPU": {"python": [*events, ("train", 5300, 7)]}, "/device:GPU:0": {}})).to_dict()
    assert found["steps"] == {"count": 3, "mean_ms": 0.1, "min_ms": 0.1, "max_ms": 0.1, "input_fraction": 0.6}
    assert (found["capture"]["warm_up_ms"], found["capture"]["compile_ms"]) == (5, 4)
    assert found["top_ops"][0] == {"name": "dense:MatMul", "on": "host", "self_ms": 0.03, "count": 3}
    assert (found["devices"], codes(found)) == ([], ["cpu-only", "input-bound"])


@pytest.mark.parametrize(
    ("lengths", "steady", "warm_up"),
    [
        ([10, 10, 10, 10, 10, 10, 10, 10], 8, 0),
        ([90, 20, 10, 10, 10, 10, 10, 10], 7, 90),
        ([90, 21, 10, 10, 10, 10, 10, 10], 6, 111),
        ([90, 90, 90, 30, 10, 10, 10, 10], 5, 270),
        ([90, 10, 50, 10, 10, 10, 10, 10], 7, 90),
        ([90, 50, 10], 2, 90),
    ],
)
def test_slow_first_steps_are_warm_up(load, lengths, steady, warm_up):
    events = [
        ("train", 1000 * sum(lengths[:step]), 1000 * length, {"step_num": step}) for step, length in enumerate(lengths)
    ]
    profile = load(xplane({"/host:CPU": {"python": [*events, ("a:MatMul", 0, 1)]}}))
    found = profile.to_dict()
    assert (found["steps"]["count"], found["capture"]["warm_up_ms"]) == (steady, warm_up)
    assert found["steps"]["mean_ms"] == pytest.approx(sum(lengths[-steady:]) / steady)
    assert f"{steady} steps of" in repr(profile)


@pytest.mark.parametrize(("compiling", "bottleneck"), [({0, 9}, "host"), ({0, 4, 8}, "compile")])
def test_compiling_is_warm_up_unless_it_keeps_coming_back(load, compiling, bottleneck):
    events, start = [], 0
    for step in range(10):
        length = 900 if step in compiling else 10
        events += [("train", start, length, {"step_num": step}), ("a:MatMul", start + length - 9, 8)]
        events += [("backend_compile", start, 890)] if step in compiling else []
        start += length
    assert load(xplane({"/host:CPU": {"python": events}})).bottleneck == bottleneck


def test_every_result_says_which_capture_it_is_and_when_it_was_taken(load):
    profile = load(GOOD, "run 7.json")
    assert datetime.fromisoformat(profile.to_dict()["taken"]).timestamp() == 1_700_000_000
    assert re.search(r"Taken 2023-11-1\d .*run 7.json", " ".join(repr(profile).split()))
    undated = load(HOST)
    os.utime(undated.path, (1e9, 1e9))
    assert ipygpu.load_profile(undated.path).to_dict()["taken"].startswith("2001-09-")


def test_figures_say_whether_they_are_for_a_step_or_in_all(load):
    text = " ".join(repr(load(kineto(torch_steps(computing=850)))).split())
    assert "top kernel gemm, 850 µs a step" in text
    assert "a step in 4 steps calls gemm 850 µs 3.4 ms 4" in text
    assert "900 µs in all" in repr(load(kineto([span("kernel", "gemm", 0, 900)])))


def test_the_absent_gpu_gets_one_line_below_the_finding(load):
    lines = repr(ipygpu.load_profile(RELEASED / "tensorflow")).splitlines()
    (about_the_gpu,) = (number for number, line in enumerate(lines) if "GPU" in line)
    assert about_the_gpu > next(number for number, line in enumerate(lines) if "[input-bound]" in line)


def test_the_last_step_lasts_until_its_own_kernels_end(load):
    host = [("train", 0, 10, {"step_num": 0}), ("k", 1, 1, {"correlation_id": 1}), ("k", 11, 1, {"correlation_id": 2})]
    stream = [("k", 2, 98, {"correlation_id": 1}), ("k", 100, 900, {"correlation_id": 2})]
    found = load(xplane({"/host:CPU": {"python": host}, "/device:GPU:0": {"Stream #1": stream}})).to_dict()
    assert (found["steps"]["mean_ms"], found["bottleneck"]) == (0.1, "device")
    assert [(op["name"], op["on"]) for op in found["top_ops"]] == [("k", "device"), ("launch of k", "host")]
    assert [finding["severity"] for finding in found["findings"]] == ["info"]


def test_a_capture_that_lost_its_gpu_says_so(load):
    profile = load(xplane({"/host:CPU": {"python": [("a:MatMul", 0, 9)]}}, ["Failed to load libcupti"]))
    assert (profile.bottleneck, profile.findings[0].code) == ("unknown", "no-gpu-events")
    assert "Failed to load libcupti" in repr(profile)


def test_a_model_left_on_the_cpu_is_not_blamed_on_cupti(load):
    finding = load(kineto([span("cpu_op", "aten::mm", 0, 900)])).findings[0]
    assert (finding.code, finding.severity, ".to('cuda')" in finding.fix.text) == ("cpu-only", "warning", True)


@pytest.mark.parametrize(
    ("events", "framework", "advice"),
    [
        (["EagerExecute"], "tensorflow", "tf.function"),
        (["PjitFunction(step)"], "jax", "jax.jit"),
        (["ExecutorState::Process", "PjitFunction(step)"], "jax", "jax.jit"),  # fed by tf.data
        ([], None, "compile the step only once"),
    ],
)
def test_a_capture_gets_the_advice_of_its_own_framework(load, events, framework, advice):
    host = [(name, 0, 1) for name in events]
    for step in range(4):
        host += [("train", 100 * step, 100, {"step_num": step}), ("backend_compile", 100 * step + 5, 90)]
    profile = load(xplane({"/host:CPU": {"python": host}}))
    assert profile.to_dict()["framework"] == framework
    assert advice in profile.findings[-1].fix.text


def test_slow_validation_is_pointed_out(load):
    events = [("train", start, 100, {"step_num": 1}) for start in (0, 100, 900_000)]
    profile = load(xplane({"/host:CPU": {"python": [*events, ("IteratorGetNextOp::DoCompute", 500, 810_000)]}}))
    assert codes(profile.to_dict()) == ["cpu-only", "host-bound", "outside-steps"]
    assert "900 ms, of which 90% waits for input" in profile.findings[-1].evidence[1]
    assert "%%gpuprofile" in profile.findings[1].fix.text


def test_whole_numbers_may_have_a_point(load):
    events = [span("gpu_memcpy", "Memcpy HtoD", 0.0, 5.0, device=0.0, bytes=8.0, correlation=3.0)]
    assert load(kineto(events)).to_dict()["copies"][0]["bytes"] == 8


def test_dropped_events_are_mentioned(load):
    profile = load(xplane({"/device:GPU:0": {"Stream #1": [("k", 0, 9)]}}, ["CUPTI dropped 7 events"]))
    assert "capture-incomplete" in codes(profile.to_dict())


def changed(**changes):
    return kineto([span("kernel", "k", 1, 1) | changes])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (GOOD[:-40], "cut short"),
        (gzip.compress(GOOD)[:-20], "cut short"),
        (HOST[:-9], "cut short"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not a capture"),
        (b"\x0a\x02\x08\x01", "not a capture"),
        (b'{"cells": []}', "not a trace from PyTorch"),
        (b'{"traceEvents": [{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 1}]}', "not a trace from PyTorch"),
        (b"[" + b'{"a":' * 100_000, "not a trace from PyTorch|cut short"),
        (kineto([7]), "damaged"),
        *((changed(dur=value), "event 1") for value in ("5", [], True)),
        *((changed(**{key: None}), "event 1") for key in ("name", "cat", "ph")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(load, content, message):
    with pytest.raises(ipygpu.IpygpuError, match=message):
        load(content)


def test_files_past_the_limit_are_refused(tmp_path, load):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ipygpu.IpygpuError, match=r"past the limit of 1\.0 GiB"):
        ipygpu.load_profile(tmp_path / "big")
    with pytest.raises(ipygpu.IpygpuError, match="unpacks past"):
        load(gzip.compress(bytes(2**24)) * 65)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_paths_that_are_no_capture(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in (("absent", "No such file"), ("pipe", "not a regular file"), ("", "holds no .xplane.pb")):
        with pytest.raises(ipygpu.IpygpuError, match=message):
            ipygpu.load_profile(tmp_path / name)


def test_a_folder_opens_its_newest_capture_and_is_left_alone(tmp_path):
    files = [tmp_path / "logs" / run / "plugins/profile/1/host.xplane.pb" for run in ("b", "a")]
    for age, file in enumerate(files):
        file.parent.mkdir(parents=True)
        file.write_bytes(HOST)
        os.utime(file, (age, age))
    (viewers_copy := files[0].with_name("host.trace.json.gz")).write_bytes(b"{}")
    before = sorted(tmp_path.rglob("*"))
    assert ipygpu.load_profile(tmp_path).path == files[1]
    assert ipygpu.load_profile(viewers_copy).path == files[0]
    assert sorted(tmp_path.rglob("*")) == before


def test_notes_of_format_1_still_open(tmp_path, load):
    notes = (Path(__file__).parent / "format-1/ipygpu.json").read_text()
    (tmp_path / "ipygpu.json").write_text(notes)
    profile = load(GOOD, "host.pt.trace.json")
    assert profile.to_dict()["cpu"] == {"cores": 8, "cores_used": 1.1, "threads": [0.97, 0.05]}
    assert "1.1 of 8 cores in use (14%); 1 thread worked" in profile.findings[0].evidence[-1]
    assert profile.to_dict()["capture"]["ended_by"] == "steps"
    (tmp_path / "ipygpu.json").write_text(notes.replace("1.1", '"x"'))
    assert load(GOOD, "host.pt.trace.json").to_dict()["cpu"]["cores"] is None


def test_the_output_is_small_and_names_stay_text_for_any_capture(load):
    choose = random.Random(0)
    names = [f"<img src=x onerror=a()>$\x1b[2J{'𝕏&' * 3000}{number}" for number in range(40)]  # noqa: RUF001
    lines = {
        f"Stream #{stream} </text>\x00": [
            (choose.choice(names), choose.randrange(10**6), choose.randrange(900)) for _ in range(1500)
        ]
        for stream in range(9)
    }
    profile = load(xplane({"/device:GPU:0": lines, "/host:CPU": lines}))
    chart = profile._timeline().plotly()
    assert len(json.dumps([chart, profile.to_html(), repr(profile)])) < 1_000_000
    assert "<img src=x" not in json.dumps(chart) + profile.to_html()
    assert "\x1b" not in repr(profile)
    picture = base64.b64decode(profile.to_html().rpartition("base64,")[2].partition('"')[0])
    assert len(ElementTree.fromstring(picture)) > 6
    assert profile.figure().data[0].type == "bar"


def test_the_command_needs_no_framework(lab):
    (lab.work / "é 1.json").write_bytes(GOOD)
    assert lab.json("profile", "é 1.json")["steps"]["input_fraction"] == 0.7
    assert "70% of each step waits for input." in lab.cli("profile", "é 1.json").stdout
    page = lab.cli("profile", "é 1.json", "--html", LANG="C").stdout
    assert page.startswith("<!doctype html>")
    assert "data:image/svg+xml" in page
    assert "<script" not in page
    refused = lab.cli("profile", "absent.json")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)


def test_the_magic_without_a_framework(lab, make_env):
    kernel = lab.kernel_in(make_env("bare", tensorflow=False).with_ipygpu())
    (lab.work / "a b.json").write_bytes(GOOD)
    (lab.work / "host.xplane.pb").write_bytes(HOST)
    summary, timeline = kernel.run("%gpuprofile 'a b.json'").displays
    assert "70% of each step" in summary["text/html"]
    assert {"application/vnd.plotly.v1+json", "text/html"} <= set(timeline)
    assert "ui.perfetto.dev" in kernel.run("%gpuprofile --tensorboard").text
    kernel.run("p = %gpuprofile -o")
    assert kernel.value("p.bottleneck") == "input"

    for code, message in (
        ("%gpuprofile host.xplane.pb --tensorboard", "pip install tensorboard xprof"),
        ("%gpuprofile --steps 3", "for capturing a cell"),
        ("%%gpuprofile --steps -1\nran = 1", "whole number"),
        ("%%gpuprofile --seconds nan\nran = 1", "must be a number"),
        ("%%gpuprofile --memory -1\nran = 1", "must be a number"),
        ("%gpuprofile host.xplane.pb host.xplane.pb --tensorboard", "one path"),
        ("%%gpuprofile --framework jax\nran = 1", "jax is not installed"),
        ("%%gpuprofile --logdir host.xplane.pb\nran = 1", "can't be kept in"),
    ):
        assert message in kernel.run(code, ok=False).stream("stderr")
    assert kernel.value("'ran' in globals()") is False
    assert "Python: " in kernel.run("%%gpuprofile\nran = sum([1])").text
    assert "nothing to show" in kernel.run("%gpuprofile --tensorboard", ok=False).stream("stderr")
    assert kernel.value("[ran, list(__import__('ipygpu').steps([1, 2])), __import__('ipygpu').step()]") == [
        1,
        [1, 2],
        None,
    ]
