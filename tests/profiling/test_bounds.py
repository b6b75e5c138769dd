"""What keeps a capture from endangering the kernel, and the clock that joins it to the lines. On real frameworks."""

from pathlib import Path
from statistics import median

import pytest

import ipygpu
from ipygpu.profiling.traces import intervals
from tests.support.profiles import step_times

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(400)]
each_framework = pytest.mark.parametrize(
    "work", ["import jax.numpy as np", "import tensorflow.experimental.numpy as np", "import torch as np"]
)
MEMORY = """
import ipygpu, pathlib, time
def megabytes(name):
    return int(pathlib.Path("/proc/self/status").read_text().split(name)[1].split()[0]) / 1000
def tiny_operations(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        x + x
"""


def last(kernel):
    return kernel.json("%gpuprofile")


@each_framework
def test_the_lines_clock_agrees_with_the_frameworks_and_memory_is_bounded(lab, cpu_env, work):
    kernel = lab.kernel_in(cpu_env)
    kernel.run(f"{work}\nx, big = np.ones(4), np.ones((700, 700))\nx + x, float(np.sum(big @ big))\n{MEMORY}")
    kernel.run("sleeps = []")
    kernel.run("""%%gpuprofile --memory 0
for _ in ipygpu.steps(range(8)):
    began = time.perf_counter_ns(); time.sleep(0.15); sleeps.append((began, time.perf_counter_ns()))
    for _ in range(6): float(np.sum(big @ big))""")
    capture = ipygpu.load_profile(last(kernel)["path"])._capture
    cell, trace = capture.cell.cell, capture.trace
    # The steps were timed twice: by the framework's annotations, and by the lines' clock.
    differences = [
        theirs[0] - trace.clock_offset - ours
        for theirs, ours in zip(sorted(trace.steps), cell.steps[:, 0], strict=True)
    ]
    assert min(map(abs, differences)) < 200_000
    sleeping = [index for index, stack in enumerate(cell.details.stacks) if stack.places and stack.places[-1].line == 2]
    asleep = intervals.of((start, end) for start, end, stack in cell.samples if stack in sleeping)
    products = intervals.shifted(
        trace.while_running(lambda name: "matmul" in name.lower() or "dot" in name), -trace.clock_offset
    )
    # The cell's own readings judge both. JAX's events are shorter than a sample, so samples can't judge them.
    slept = intervals.of(kernel.value("sleeps"))
    assert len(products.starts) >= 8 * 6
    assert intervals.overlap(products, slept) < 8 * 200_000
    assert asleep.total > 1e9
    errors = [min(asleep.starts - start, key=abs) for start in slept.starts]
    errors += [min(asleep.ends - end, key=abs) for end in slept.ends]
    assert abs(median(errors)) < 4_000_000, "an edge can be a sample early or late, but not all of them the same way"

    before = kernel.value("megabytes('VmRSS:')")
    kernel.run("pathlib.Path('/proc/self/clear_refs').write_text('5')")
    kernel.run("%%gpuprofile --memory 80 --seconds 0\ntiny_operations(4); is_done = True")
    found = last(kernel)
    assert (found["capture"]["ended_by"], kernel.value("is_done"), bool(found["top_ops"])) == ("memory", True, True)
    assert kernel.value("megabytes('VmHWM:')") < before + 160
    assert kernel.value("megabytes('VmRSS:')") < before + 60, "the memory is given back"


def test_pytorch_stops_without_step_marks(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run(f"import signal, torch\nx = torch.ones(4)\n{MEMORY}")
    slow = "for done in range(100):\n    x + x; time.sleep(0.01)"
    kernel.run(f"%%gpuprofile --seconds 0.3\n{slow}")
    found = last(kernel)
    assert (found["capture"]["ended_by"], kernel.value("done")) == ("seconds", 99)
    assert found["top_ops"][0]["count"] < 40
    assert found["lines"][0]["ms"] > 900, "the lines are timed to the end"
    kernel.run(f"%%gpuprofile --seconds 0\n{slow}")
    assert (last(kernel)["capture"]["ended_by"], last(kernel)["top_ops"][0]["count"]) == ("end", 100)
    for memory, ending in ((20, "memory"), (0, "end")):
        kernel.run(f"%%gpuprofile --memory {memory} --seconds 0\nfor _ in range(20_000): x + x")
        assert last(kernel)["capture"]["ended_by"] == ending
    assert kernel.value("signal.getsignal(signal.SIGURG) == signal.SIG_DFL")

    kernel.run("%%gpuprofile --memory 60\nfor _ in ipygpu.steps(range(2)): tiny_operations(1)")
    assert last(kernel)["capture"]["ended_by"] == "memory", "a first step may take any time, but not any memory"

    kernel.run("%%gpuprofile --memory 60 --seconds 0\nunfilled = torch.empty(250_000_000); tiny_operations(1)")
    assert (last(kernel)["capture"]["ended_by"], last(kernel)["top_ops"][0]["count"] < 30_000) == ("memory", True)

    # There are steps enough for a second capture, should a false alarm end the first.
    kernel.run("""%%gpuprofile --steps 8
kept = []
for _ in ipygpu.steps(range(20)):
    kept.append([torch.ones(10_000_000), [str(number) for number in range(200_000)]])""")
    found = last(kernel)
    assert (found["capture"]["ended_by"], len(step_times(found))) == ("steps", 9), "the user's memory is their own"


def test_pytorch_is_stopped_and_started_only_where_that_is_safe(lab, cpu_env):
    # With this setting, a write to the last profiler's freed memory crashes at once.
    kernel = lab.kernel_in(cpu_env, MALLOC_MMAP_THRESHOLD_=4096)
    kernel.run(f"""import torch\nx = torch.ones(4, requires_grad=True)\n{MEMORY}
class Slow(torch.autograd.Function):
    forward = staticmethod(lambda context, value: value + 1)
    backward = staticmethod(lambda context, gradient: [gradient + time.sleep(0.01).__bool__() for _ in range(9)][0])
def steps():
    for _ in ipygpu.steps(range(6)): x + x""")
    kernel.run("%%gpuprofile --seconds 0.2\nfor _ in range(8): Slow.apply(x).sum().backward(); time.sleep(0.03)")
    assert (last(kernel)["capture"]["ended_by"], kernel.value("torch.autograd._profiler_enabled()")) == (
        "seconds",
        False,
    )

    prepare = "for _ in range(50): x + x; time.sleep(0.01)"
    kernel.run(f"%%gpuprofile --seconds 0.2\n{prepare}\nsteps()")
    assert len(step_times(last(kernel))) == 6, "slow preparations must not use up the capture"
    kernel.run(f"%%gpuprofile --seconds 0.2\nwith torch.profiler.record_function('all'):\n    {prepare}\n    steps()")
    found = last(kernel)
    assert (found["steps"], found["cell"]["steps"]["count"] > 2) == (None, True)
    assert b'"all"' in Path(found["path"]).read_bytes()


@each_framework
def test_after_a_false_alarm_about_memory_the_capture_with_more_steps_is_kept(lab, cpu_env, work):
    kernel = lab.kernel_in(cpu_env)
    kernel.run(f"""{work}\nx, kept = np.ones(4), []\nx + x\n{MEMORY}
def grow_as_a_profiler_does():
    for _ in range(300):
        kept.append(b"x" * 100_000)
        end = time.process_time() + 0.002
        while time.process_time() < end: pass""")
    for growing_step, ending in ((2, "end"), (14, "memory")):
        kernel.run(f"""%%gpuprofile --memory 80 --seconds 0 --logdir step-{growing_step}
for step in ipygpu.steps(range(17)):
    x + x
    if step == {growing_step}: grow_as_a_profiler_does()""")
        found = last(kernel)
        assert (len(step_times(found)) >= 13, found["capture"]["ended_by"]) == (True, ending)
        (folder,) = (lab.work / f"step-{growing_step}").glob("*/plugins")
        assert Path(found["path"]).is_relative_to(folder), "only the capture that is shown is kept"
