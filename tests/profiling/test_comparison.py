"""Before and after, on constructed captures."""

import itertools
import random

import pytest

import ipygpu
from tests.support import cells
from tests.support.captures import kineto, span, torch_steps
from tests.support.profiles import RELEASED


@pytest.fixture
def training(tmp_path):
    folders = (tmp_path / f"run {number}" for number in itertools.count())
    return lambda *arguments, **keywords: ipygpu.load_profile(cells.training(next(folders), *arguments, **keywords))


def loader(**facts):
    return [{"framework": "torch", "kind": "DataLoader", "steps": 40, "batches_per_step": 1} | facts]


def test_a_gain_is_given_by_part_line_and_kernel(training):
    before, after = training(clean=lambda step: 228), training(clean=lambda step: 12, gpu=24)
    comparison = after.compare(before)
    assert comparison.summary == "6.8 times faster than before: 257 to 38 ms a step."
    found = comparison.to_dict()
    assert (found["speedup"], found["before"]["step_ms"], found["after"]["path"]) == (257 / 38, 257, str(after.path))
    assert found["parts"][0]["part"] == "other"
    assert found["lines"][0] == {"line": "`clean`, line 2", "before_ms": 228, "after_ms": 12}
    assert found["kernels"] == [{"name": "gemm", "before_ms": 27, "after_ms": 24}]
    text = " ".join(repr(comparison).split())
    assert "clean, line 2 228 ms 12 ms -216 ms" in text
    assert "host.pt.trace.json, taken 2026-01-02 03:04:05 +0100" in text
    assert before.compare(after.path).summary == "6.8 times slower than before: 38 to 257 ms a step."


@pytest.mark.parametrize(
    "noise",
    [
        lambda chance: chance.uniform(0, 140),
        lambda chance: chance.expovariate(1 / 70),
        lambda chance: 400 if chance.random() < 0.05 else 40,
    ],
)
def test_chance_is_not_called_a_change(training, noise):
    chance = random.Random(0)
    runs = [training(clean=lambda step: noise(chance)) for _ in range(8)]
    comparisons = [after.compare(before) for before, after in itertools.combinations(runs, 2)]
    assert [comparison.summary for comparison in comparisons if comparison.is_clear] == []
    assert "within the steps' spread" in comparisons[0].summary
    assert comparisons[0].speedup > 0


def test_one_stall_is_not_a_change_but_a_buffer_that_fills_faster_is(training):
    assert not training(clean=lambda step: 1000 if step == 17 else 71).compare(training()).is_clear
    slow, fast = (
        training(90, fetch=lambda step, wait=wait: 0 if step % 30 else wait, epochs=3) for wait in (9000, 3000)
    )
    assert fast.compare(slow).summary == "2.0 times faster than before: 400 to 200 ms a step."


def test_another_batch_size_is_compared_by_samples(training):
    before = training(trained_on=loader(batch_size=10))
    after = training(clean=lambda step: 171, trained_on=loader(batch_size=80))
    assert before.to_dict()["cell"]["samples_per_second"] == 100
    assert "(100 samples a second)" in repr(before)
    assert after.compare(before).summary.startswith("4.0 times faster than before: 100 to 400 samples a second")


def test_several_batches_in_a_step_are_compared_by_the_batch(training):
    after = training(clean=lambda step: 371, trained_on=loader(batches_per_step=8))
    assert after.compare(training(trained_on=loader())).summary.endswith("faster than before: 100 to 50 ms a batch.")


def test_captures_that_ipygpu_did_not_take(load):
    before = load(kineto(torch_steps(8, waiting=700, computing=200)), "before")
    after = load(kineto(torch_steps(8, computing=200, length=250)), "after")
    assert after.compare(before).summary == "4.0 times faster than before: 1 ms to 250 µs a step."
    assert after.compare(before).to_dict()["parts"][0] == {"part": "input", "before_ms": 0.7, "after_ms": 0}


def test_it_says_when_two_captures_cannot_be_compared(load, training):
    steps, no_steps = load(kineto(torch_steps(computing=200)), "a"), load(kineto([span("kernel", "k", 0, 9)]), "b")
    for before, after, reason in (
        (ipygpu.load_profile(RELEASED / "tensorflow"), steps, "different frameworks, TensorFlow and PyTorch"),
        (steps, no_steps, "only one of them has steps"),
        (no_steps, no_steps, "they have no steps"),
        (load(kineto([]), "c"), steps, "holds no work"),
        (steps, training(kernel="another"), "no line and no operation in common"),
    ):
        comparison = after.compare(before)
        assert (comparison.speedup, comparison.is_clear, comparison.to_dict()["parts"]) == (None, False, [])
        assert reason in comparison.summary
        assert "can't be compared" in repr(comparison)
    with pytest.raises(ipygpu.IpygpuError, match="not with a dict"):
        steps.compare(steps.to_dict())


def test_the_command_and_the_magic(lab, env):
    cells.training(lab.work / "old run", clean=lambda step: 171)
    cells.training(lab.work / "new")
    assert lab.json("profile", "old run", "new")["speedup"] == 2
    assert "2.0 times faster" in lab.cli("profile", "old run", "new", "--html").stdout
    assert lab.cli("profile", "new", "absent").returncode == 2
    kernel = lab.kernel_in(env.with_ipygpu())
    assert kernel.run("%gpuprofile 'old run' new").text.startswith("✓ 2.0 times faster")
    kernel.run("comparison = %gpuprofile new 'old run' -o")
    assert kernel.value("comparison.speedup") == 0.5
