"""Time by line for plain Python, in a real kernel. Each line is judged by the time that the cell itself measured."""

import os

import pytest

import ipygpu
from ipygpu.profiling.record.step_times import StepTimes

TIMED = """
import asyncio, collections, contextlib, json, random, sys, threading, time
import ipygpu
spent = collections.Counter()
@contextlib.contextmanager
def timed(name):
    began = time.perf_counter()
    yield
    spent[name] += (time.perf_counter() - began) * 1000
"""


@pytest.fixture
def kernel(lab, make_env):
    kernel = lab.kernel_in(make_env("bare", tensorflow=False).with_ipygpu())
    kernel.run(TIMED)
    return kernel


def assert_lines_agree(kernel):
    """A line that ends with `# NAME` ran inside `timed(NAME)`."""
    found, spent = kernel.json("%gpuprofile"), kernel.value("spent")
    ours = {line["source"].rpartition("# ")[2]: line["ms"] + line["warm_up_ms"] for line in found["lines"]}
    assert {name: ours.get(name) for name in spent} == pytest.approx(spent, abs=0.15 * sum(spent.values()))
    return found


def test_each_kind_of_line_gets_its_own_time(lab, kernel):
    (lab.work / "helpers.py").write_text("import time\ndef read():\n    time.sleep(0.04)  # a file\n")
    cell = kernel.run("""%%gpuprofile
import helpers
def clean(rows):
    return [row * row for row in rows]  # a comprehension
for _ in range(8):
    with timed("a file"): helpers.read()
    with timed("a comprehension"): clean(range(500_000))
    with timed("a library"):
        list(json.JSONEncoder(indent=1).iterencode([0] * 200_000))  # a library
    with timed("holds the GIL"):
        sum(range(3_000_000))  # holds the GIL
6 * 7""")
    assert cell.of("execute_result")[0]["data"]["text/plain"] == "42"
    found = assert_lines_agree(kernel)
    places = {line["source"].rpartition("# ")[2]: (line["function"], line["line"]) for line in found["lines"]}
    assert (places["a comprehension"], places["a file"]) == (("clean", 3), ("read", 3))
    assert not [line for line in found["lines"] if "json" in line["file"] or line["gpu_idle_ms"] is not None]
    assert [line["ms"] for line in found["lines"]] == sorted((line["ms"] for line in found["lines"]), reverse=True)
    assert "read, in helpers.py" in cell.text

    kernel.stop()
    (lab.work / "helpers.py").unlink()
    assert ipygpu.load_profile(lab.work / "gpu-profiles").to_dict() == found, "the source is kept with the capture"


def test_long_calls_that_hold_the_gil_take_no_time_from_their_neighbours(kernel):
    kernel.run("""%%gpuprofile
for _ in range(10):
    spent["first"] -= time.perf_counter() * 1000
    sum(range(2_000_000))  # first
    spent["first"] += time.perf_counter() * 1000; spent["second"] -= time.perf_counter() * 1000
    sum(range(4_000_000))  # second
    spent["second"] += time.perf_counter() * 1000
    with timed("after them"): time.sleep(0.02)  # after them""")
    assert_lines_agree(kernel)


def test_one_long_call_does_not_spoil_the_samples_after_it(kernel):
    kernel.run("""%%gpuprofile
sum(range(8_000_000))
intervals, until = [], time.monotonic() + 0.5
while time.monotonic() < until:
    intervals.append(sys.getswitchinterval())
    sum(range(10_000))""")
    assert kernel.value("min(intervals[len(intervals) // 2 :]) < sys.getswitchinterval()")


def test_a_users_module_may_have_a_standard_ones_name(lab, kernel):
    (lab.work / "wave.py").write_text("import time\ndef read():\n    time.sleep(0.3)\n")
    kernel.run("import os; sys.path.insert(0, os.getcwd()); import wave")
    kernel.run("%%gpuprofile\nwave.read()")
    assert kernel.json("%gpuprofile")["lines"][0]["function"] == "read"


def test_a_top_level_await(kernel):
    cell = kernel.run("""%%gpuprofile --steps 5  # a comment
async def download():
    await asyncio.sleep(0.4)  # in a coroutine
    return 42
with timed("in a coroutine"): await download()
with timed("at the top"):
    await asyncio.sleep(0.2)  # at the top
with timed("no await"):
    time.sleep(0.2)  # no await
await asyncio.sleep(0, 42)""")
    assert cell.of("execute_result")[0]["data"]["text/plain"] == "42"
    assert_lines_agree(kernel)

    assert kernel.run("%%gpuprofile\nawait asyncio.sleep(0.1)\n1 / 0", ok=False).reply["ename"] == "ZeroDivisionError"
    assert kernel.json("%gpuprofile")["lines"][0]["line"] == 1
    kernel.run("%%gpuprofile -o\nasync with asyncio.Lock(): await asyncio.sleep(0.1)")
    assert kernel.value("_.to_dict()['lines'][0]['line']") == 1
    stopped = kernel.run("%%gpuprofile\nprint(flush=True); await asyncio.sleep(99)", ok=False, interrupt_on="stream")
    assert stopped.reply["ename"] in ("CancelledError", "KeyboardInterrupt")
    kernel.run("%%gpuprofile\nawait asyncio.sleep(0)")
    kernel.run("%unload_ext ipygpu")
    assert "not found" in kernel.run("%%gpuprofile\nawait asyncio.sleep(0)", ok=False).stream("stderr")


def test_a_cell_that_runs_again_is_compared_with_its_last_run(kernel):
    cell = "%%gpuprofile\nfor _ in ipygpu.steps(range(12)):\n    time.sleep({})"
    assert "last run" not in kernel.run(cell.format(0.2)).text
    assert "last run" not in kernel.run("%%gpuprofile\nwhile not spent: spent['another cell'] = 1").text
    again = kernel.run(cell.format(0.01)).text
    assert again.startswith("✓ ")
    assert " times faster than the last run: " in again
    assert "What changed: " in again
    assert kernel.json("%gpuprofile")["comparison"]["speedup"] > 2


def test_the_process_is_left_as_it_was(kernel):
    state = "[sys.getswitchinterval(), [each.name for each in threading.enumerate() if 'ipygpu-l' in each.name]]"
    kernel.run("""
import gc, weakref
class Tensor: pass
def train():
    tensor = Tensor()
    with ipygpu.profile() as profile:
        time.sleep(0.1)
    return weakref.ref(tensor), profile
gc.disable()
random.seed(1); expected = random.random(); random.seed(1)""")
    before = kernel.value(state)
    kernel.run("tensor, profile = train()")
    assert kernel.value("[tensor() is None, random.random() == expected]") == [True, True]
    assert kernel.value("profile.summary").endswith("is in `train`, line 6.")
    assert kernel.value(state) == before
    kernel.run("%%gpuprofile\nsys.setswitchinterval(0.25); time.sleep(0.05)")
    assert kernel.value("[sys.getswitchinterval(), gc.isenabled()]") == [0.25, False]
    kernel.run("gc.enable()")
    kernel.run("%%gpuprofile\ntime.sleep(0.05)")
    assert kernel.value("gc.isenabled()")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_has_the_usual_switch_interval(kernel):
    kernel.run("""%%gpuprofile
import multiprocessing
time.sleep(0.05)
with multiprocessing.get_context("fork").Pool(1) as pool:
    in_child = pool.apply(sys.getswitchinterval)""")
    assert kernel.value("in_child") == kernel.value("sys.getswitchinterval()")


def test_waiting_for_the_gil_is_not_taken_for_a_long_operation(kernel):
    """The bound on memory would then put the profiler's growth down to the user's tensors."""
    kernel.run("""
from ipygpu.system import cpus
sys.setswitchinterval(0.0000101)
main, answers = threading.get_ident(), []
def ask():
    for _ in range(200):
        time.sleep(0.001)
        answers.append(cpus.works_without_the_gil(main))
asking = threading.Thread(target=ask)
asking.start()
while asking.is_alive(): pass""")
    assert kernel.value("sum(answers)") < 60
    assert kernel.value("sys.getswitchinterval()") == pytest.approx(0.00001)


def test_very_many_steps_take_little_memory_and_all_count():
    steps = StepTimes()
    for _ in range(200_000):
        steps.begin()
        steps.end(is_finished=True)
    assert sum(steps.rows[2::4]) == 200_000
    assert len(steps.rows) / 4 < 20_000
