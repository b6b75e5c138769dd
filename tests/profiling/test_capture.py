"""Real cells in real kernels, on CPU builds of the three frameworks. XProf is the judge of the figures."""

import json
import shutil
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.support import needs
from tests.support.lab import codes
from tests.support.profiles import RELEASED, input_times, step_times, work_in_steps
from tests.support.servers import until

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(400)]

KERAS = """
import time, numpy as np, keras, tensorflow as tf

def model(width):
    layers = [keras.layers.Dense(width, "relu") for _ in range(2)]
    built = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(1)])
    built.compile("sgd", "mse")
    return built

def slowly(x, y):
    wait = lambda batch: (time.sleep(0.08), batch)[1]
    return tf.ensure_shape(tf.numpy_function(wait, [x], tf.float32), x.shape), y

rows = tf.data.Dataset.from_tensors((np.ones((256, 64), "f"), np.ones((256, 1), "f"))).repeat(30)
"""
SLOW_GENERATOR = """%%gpuprofile --steps 5
import keras, time, numpy as np
def batches():
    while True:
        time.sleep(0.05)
        yield np.ones((4, 2)), np.ones((4, 1))
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(batches(), steps_per_epoch=12, verbose=0)
"""
STALLS_IN_TWO_FIRST_STEPS = """%%gpuprofile --memory 0
train, pauses = big.train_function, iter([1, 1])
big.train_function = lambda batches: (time.sleep(next(pauses, 0)), train(batches))[1]
big.fit(rows, verbose=0);
"""
XPROF = """
import json, shutil, sys
from xprof.convert import raw_to_tool_data
copy = shutil.copy(sys.argv[1], sys.argv[2])
page, _ = raw_to_tool_data.xspace_to_tool_data([copy], "overview_page", {"use_saved_result": False})
table = json.loads(page)[1]
print(json.dumps([{key["id"]: cell["v"] for key, cell in zip(table["cols"], row["c"])} for row in table["rows"]]))
"""
HOOKS = """[
    len(__import__("sys").meta_path), repr(vars(__import__("keras").callbacks.CallbackList)),
    [thread.name for thread in __import__("threading").enumerate() if thread.name.startswith("ipygpu-")],
    __import__("sys").getswitchinterval()
]"""

INTERRUPTERS = """
import glob, signal, sys

def is_in_recorder(frame, method):
    return frame and frame.f_code.co_name == method and frame.f_code.co_filename.endswith("/recorder.py")

def interrupt():
    sys.settrace(None)
    signal.raise_signal(signal.SIGINT)

def once_started(frame, event, _):
    if event == "return":
        interrupt()
    return once_started if is_in_recorder(frame, "start") else None

def once_written(frame, event, _):
    if is_in_recorder(frame.f_back, "stop"):
        return interrupt() if glob.glob("late/*/plugins/profile/*/*") else once_written
"""


def last(kernel):
    return kernel.json("%gpuprofile")


def assert_agrees_with_xprof(lab, env, found):
    """On the steps that both count: XProf leaves out the last, and keeps any warm-up after the first."""
    judged = lab.run(env.python, "-c", XPROF, found["path"], tempfile.mkdtemp(dir=lab.root))
    rows, steps, ours = json.loads(judged.stdout), found["steps"], step_times(found)
    assert [row["stepnum"] for row in rows] == [f"train {number}" for number in range(1, 20)]
    assert ours[1:-1] == pytest.approx([row["stepTimeMs"] for row in rows], rel=0.05)
    steady = rows[1 - steps["count"] :]
    total, waiting = (sum(row[key] for row in steady) for key in ("stepTimeMs", "infeedTimeMs"))
    reported = steps["mean_ms"] * steps["count"]
    our_total, our_waiting = reported - ours[-1], reported * steps["input_fraction"] - input_times(found)[-1]
    assert our_total == pytest.approx(total, rel=0.05)
    assert our_waiting / our_total == pytest.approx(waiting / total, abs=0.03)


def test_keras_agrees_with_xprof(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    cell = kernel.run(f"%%gpuprofile\n{KERAS}\nfit = model(16).fit(rows.map(slowly), verbose=0)\nprint('once')\n6 * 7")
    assert (cell.stream("stdout"), cell.of("execute_result")[0]["data"]["text/plain"]) == ("once\n", "42")
    assert "Profiler session" not in cell.stream("stderr")
    assert "waits for input" in cell.displays[-2]["text/plain"]
    starved, hooks = last(kernel), kernel.value(HOOKS)
    # XProf is to judge all 21 steps, and this model's heap can grow to the bound on memory within them.
    kernel.run("%%gpuprofile --memory 0\nbig = model(1024)\nbig.fit(rows, verbose=0);")
    busy = last(kernel)
    assert kernel.value("int(big.optimizer.iterations)") == 30
    assert kernel.value(HOOKS) == hooks
    assert "wrapper" not in hooks[1]
    assert starved["path"] != busy["path"]

    for found, bottleneck in ((starved, "input"), (busy, "host")):
        assert (found["framework"], found["bottleneck"], found["capture"]["ended_by"]) == (
            "tensorflow",
            bottleneck,
            "steps",
        )
        assert 18 <= found["steps"]["count"] <= 20
        assert found["capture"]["warm_up_ms"] > found["capture"]["compile_ms"] > 0
        assert "cpu-only" in codes(found)
        assert_agrees_with_xprof(lab, cpu_env, found)
    assert any("MatMul" in op["name"] for op in busy["top_ops"][:5]), "a stall can lift any operation above them"
    assert busy["cpu"]["cores_used"] > starved["cpu"]["cores_used"]

    kernel.run(STALLS_IN_TWO_FIRST_STEPS)
    stalled = last(kernel)
    assert stalled["steps"]["count"] in (18, 19)
    assert stalled["capture"]["warm_up_ms"] > 2000
    assert_agrees_with_xprof(lab, cpu_env, stalled)


def test_tensorflow_bounds_errors_and_other_profilers(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run(
        "import ipygpu\nwith ipygpu.profile() as p:\n    import tensorflow as tf\n    tf.ones((9, 9)) @ tf.ones((9, 9))"
    )
    assert any("MatMul" in op["name"] for op in kernel.value("p.to_dict()['top_ops']"))
    kernel.run(KERAS + "x = tf.ones((99, 99)); small = model(4)")

    kernel.run("%%gpuprofile --seconds 0.3\nfor done in range(100):\n    x @ x; time.sleep(0.01)")
    found = last(kernel)
    assert (found["capture"]["ended_by"], found["steps"], kernel.value("done")) == ("seconds", None, 99)
    assert next(op["count"] for op in found["top_ops"] if "MatMul" in op["name"]) < 100

    kernel.run("%%gpuprofile --seconds 0.5 --steps 2\ntime.sleep(1.5)\nsmall.fit(rows, verbose=0)")
    assert len(step_times(last(kernel))) == 1 + 2, "slow preparations must not use up the capture"

    failed = kernel.run("%%gpuprofile\nfor i in ipygpu.steps(range(9)):\n    x @ x\n    1 / (4 - i)", ok=False)
    assert failed.reply["ename"] == "ZeroDivisionError"
    assert "until the code failed" in " ".join(failed.displays[-2]["text/plain"].split())
    assert len(step_times(last(kernel))) == 4
    stopped = kernel.run("%%gpuprofile\nx @ x\nprint(flush=True); time.sleep(99)", ok=False, interrupt_on="stream")
    assert (stopped.reply["ename"], last(kernel)["capture"]["ended_by"]) == ("KeyboardInterrupt", "error")

    kernel.run("tf.profiler.experimental.start('theirs')")
    assert "already running" in kernel.run("%%gpuprofile\nran = x @ x", ok=False).stream("stderr")
    kernel.run("tf.profiler.experimental.stop(); assert 'ran' not in globals()")
    kernel.run("%%gpuprofile -o\nx @ x")
    assert kernel.value("_.to_dict()['capture']['ended_by']") == "end"
    captures = list(lab.work.glob("gpu-profiles/*/plugins/profile/*/*.xplane.pb"))
    assert len(captures) == len(list(lab.work.glob("gpu-profiles/*"))) == 7


def test_pytorch(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    cell = kernel.run("""%%gpuprofile --steps 6
import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 40
    def __getitem__(self, index): time.sleep(0.01); return torch.ones(8)
nets = [torch.nn.Linear(8, 8) for _ in range(2)]
optimizers = [torch.optim.SGD(net.parameters(), 0.01) for net in nets]
for done, batch in enumerate(torch.utils.data.DataLoader(Slow(), 4)):
    for net, optimizer in zip(nets, optimizers):
        net(batch).sum().backward()
        optimizer.step()
""")
    found = last(kernel)
    assert "Warning" not in cell.stream("stderr")
    assert (found["framework"], found["bottleneck"], found["capture"]["ended_by"]) == ("torch", "input", "steps")
    assert len(step_times(found)) == 1 + 6
    assert found["steps"]["min_ms"] > 40, "two optimizers make one step"
    assert "num_workers is 0" in json.dumps(found["findings"])
    assert found["peak_memory"]["CPU"] > 0
    assert kernel.value(
        "[done, len(__import__('sys').modules['torch.optim.optimizer']._global_optimizer_post_hooks)]"
    ) == [9, 0]

    assert "unbounded" in kernel.run("%%gpuprofile --seconds 0\nnets[0](batch)").displays[-2]["text/plain"]
    assert "unbounded" not in kernel.run("%%gpuprofile\nnets[0](batch)").displays[-2]["text/plain"]
    kernel.run(
        "%%gpuprofile\nimport ipygpu\nfor _ in range(4):\n    ipygpu.step(); time.sleep(0.05); batch + 1\ntime.sleep(1)"
    )
    times = step_times(last(kernel))
    assert (len(times), max(times) < 1000) == (3, True)
    kernel.run("theirs = torch.profiler.profile(); theirs.start()")
    assert "already running" in kernel.run("%%gpuprofile\nnets[0](batch)", ok=False).stream("stderr")
    kernel.run("theirs.stop()")
    nested = kernel.run("%%gpuprofile\nwith torch.profiler.profile():\n    nets[0](batch)", ok=False)
    assert "took its place" in nested.stream("stderr")
    kernel.run("class Mine(torch.optim.SGD):\n    def step(self): time.sleep(0.05); super().step()")
    kernel.run("%%gpuprofile\nmine = Mine(nets[0].parameters(), 0.1)\nfor _ in range(5):\n    mine.step()")
    assert len(step_times(last(kernel))) == 4
    kernel.run("loader = torch.utils.data.DataLoader(Slow(), 4)")
    kernel.run("%%gpuprofile\nfor batch in loader: pass\nprint('done')")
    assert last(kernel)["bottleneck"] == "input"
    kernel.run("import jax\ndef opaque(): pass")
    assert "jax and torch" in kernel.run("%%gpuprofile\nopaque()", ok=False).stream("stderr")
    kernel.run("%%gpuprofile --framework jax\nopaque()")
    assert last(kernel)["framework"] == "jax"


def test_jax_and_keras_on_it(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run("""%%gpuprofile
import os, ipygpu, jax
jax.config.update("jax_num_cpu_devices", 3)
os.environ["KERAS_BACKEND"] = "jax"
update = jax.jit(lambda x: jax.numpy.tanh(x @ x))
x = jax.numpy.ones((900, 900))
for _ in ipygpu.steps(range(12)):
    x = update(x)
""")
    found = last(kernel)
    assert kernel.value("len(jax.devices())") == 3, "the cell's settings come before the profiler"
    assert (found["framework"], found["bottleneck"]) == ("jax", "host")
    assert "The CPU is the limit" in found["summary"], "the steps must cover the work that JAX left running"

    kernel.run("%%gpuprofile\nfor size in ipygpu.steps(range(2, 8)):\n    update(x[:size, :size])")
    assert "compiles again" in json.dumps(last(kernel)["findings"])

    kernel.run(SLOW_GENERATOR)
    found = last(kernel)
    assert (found["framework"], found["bottleneck"]) == ("jax", "input")

    kernel.run("""big = keras.Sequential([keras.Input((64,)), *(keras.layers.Dense(size) for size in (1024, 1024, 1))])
big.compile("adam", "mse")
fit = lambda: big.fit(np.ones((3072, 64)), np.ones((3072, 1)), batch_size=512, epochs=3, verbose=0)
fit()""")
    kernel.run("%%gpuprofile\nbig; fit();")
    assert work_in_steps(last(kernel)) > 0.9, "each epoch's backlog belongs to its steps"


def test_a_script_configures_its_framework_before_the_capture_starts(lab, cpu_env):
    script = "import jax\njax.config.update('jax_num_cpu_devices', 2)\njax.numpy.ones(3) + 1\nprint(len(jax.devices()))"
    (lab.work / "train.py").write_text(script)
    kernel = lab.kernel_in(cpu_env)
    assert kernel.run("%%gpuprofile\n%run train.py").stream("stdout") == "2\n"
    assert last(kernel)["capture"]["compile_ms"] > 0


def test_an_appended_variable_is_set_before_the_profiler_starts(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env, XLA_FLAGS="--xla_cpu_enable_fast_math=false")
    kernel.run("import os, jax")
    kernel.run("""%%gpuprofile
os.environ["XLA_FLAGS"] += " --xla_force_host_platform_device_count=%d" % 3
x = jax.numpy.ones((9, 9))
x += x @ x
""")
    assert kernel.value("len(jax.devices())") == 3
    assert b"matmul" in Path(last(kernel)["path"]).read_bytes(), "the work itself is still captured"


def test_keras_on_pytorch(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env, KERAS_BACKEND="torch")
    kernel.run(SLOW_GENERATOR)
    found = last(kernel)
    assert (found["framework"], found["bottleneck"], found["capture"]["ended_by"]) == ("torch", "input", "steps")


each_framework = pytest.mark.parametrize(
    "work", ["import jax.numpy as np", "import tensorflow.experimental.numpy as np", "import torch as np"]
)


@each_framework
def test_an_interrupt_inside_the_profiler_leaves_it_usable(lab, cpu_env, work):
    kernel = lab.kernel_in(cpu_env)
    kernel.run(f"{work}\nx = np.ones((9, 9))\n{INTERRUPTERS}")

    kernel.run("sys.settrace(once_started)")
    early = kernel.run("%%gpuprofile --logdir early\nran = x @ x", ok=False)
    assert early.stream("stderr").strip().endswith("UsageError: Interrupted.")
    assert (kernel.value("'ran' in globals()"), list(lab.work.glob("early/*"))) == (False, [])

    late = kernel.run("%%gpuprofile --logdir late\nx @ x\nsys.settrace(once_written)", ok=False)
    assert late.reply["ename"] == "KeyboardInterrupt", late.stream("stderr")
    kept = last(kernel)
    assert kept["top_ops"]
    assert kept["cpu"]["cores"] > 0, "the notes beside the capture are whole"

    kernel.run("%%gpuprofile\nx @ x")
    assert "gpu-profiles" in last(kernel)["path"]


@each_framework
def test_a_disk_that_fills_up(lab, cpu_env, work):
    script = f"""
import contextlib, ipygpu, os
{work}
def capture(meanwhile=lambda: None):
    try:
        with ipygpu.profile(logdir="disk", seconds=0) as profile:
            for _ in range(200):
                np.ones((9, 9)) @ np.ones((9, 9))
            meanwhile()
        print("captured", profile.bottleneck)
    except ipygpu.IpygpuError as error:
        print(error)
def fill():
    with contextlib.suppress(OSError), open("disk/filler", "wb") as file:
        file.write(bytes(2**24))
capture(fill)
print(os.listdir("disk"))
capture()
os.truncate("disk/filler", 2**23 - 2**20 - 2**14)
capture(lambda: [np.ones(9) + 1 for _ in range(9000)])
print(os.listdir("disk"))
os.remove("disk/filler")
capture()
"""
    (lab.work / "disk").mkdir()
    mounted = 'mount -t tmpfs -o size=8m none disk && exec "$@"'
    done = lab.run(
        needs.program("unshare", "util-linux"), "-rm", "sh", "-c", mounted, "sh", cpu_env.python, "-c", script
    )
    if "not permitted" in done.stderr:
        needs.unavailable("this system allows no user namespaces")
    during, left, before, too_large, left_again, after = done.stdout.splitlines()
    assert left == left_again == "['filler']", "a part of a capture would keep the disk full"
    assert "the disk is full" in too_large
    assert "the disk is full" in during
    assert "is full" in before
    assert after.startswith("captured")


def status(url, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.headers.get("Set-Cookie", "").partition(";")[0]
    except urllib.error.HTTPError as error:
        with error:
            return error.code, None


def test_one_private_tensorboard_lives_as_long_as_the_kernel(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    shown = kernel.run("%%gpuprofile --tensorboard\nimport jax\njax.numpy.ones(3) + 1;")
    url = shown.displays[-1]["text/plain"].split()[1].partition("#")[0]
    [board] = psutil.Process(kernel.pid).children()
    assert [socket.laddr.ip for socket in board.net_connections() if socket.status == "LISTEN"] == ["127.0.0.1"]
    assert not [mapped for mapped in board.memory_maps() if "libtensorflow" in mapped.path or "libcuda" in mapped.path]

    assert status(url + "data/plugin/profile/runs")[0] == 403
    code, cookie = status(url)
    secret = cookie.partition("=")[2]
    assert (code, len(secret)) == (200, 48)
    assert status(url + "data/plugin/profile/runs", Cookie=cookie)[0] == 200
    assert [status(url)[0], status(url, Cookie="ipygpu=é")[0], status(url.rsplit("/", 2)[0])[0]] == [403] * 3
    assert secret not in str([shown.messages, board.cmdline(), board.environ()])
    assert not [file for file in lab.root.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]

    kernel.run("import time; print(flush=True); time.sleep(99)", ok=False, interrupt_on="stream")
    kernel.run("import sys, types; sys.modules['google.colab'] = types.ModuleType('colab')")
    script = kernel.run("%gpuprofile --tensorboard").displays[-1]["application/javascript"]
    assert f"proxyPort({url.split(':')[2].partition('/')[0]}," in script
    assert psutil.Process(kernel.pid).children() == [board]

    kernel.run("del sys.modules['google.colab']\n%env JUPYTERHUB_SERVICE_PREFIX=/user/a/")
    assert 'src="/user/a/proxy/' in kernel.run("%gpuprofile --tensorboard").displays[-1]["text/html"]
    kernel.stop()
    until(lambda: not board.is_running() or board.status() == "zombie")
    assert not list(lab.temporary.glob("ipygpu-*"))


def test_unloading_the_extension_ends_tensorboard(lab, cpu_env):
    shutil.copytree(RELEASED / "tensorflow", lab.work / "saved")
    kernel = lab.kernel_in(cpu_env)
    kernel.run("%gpuprofile saved --tensorboard")
    [board] = psutil.Process(kernel.pid).children()
    kernel.run("%unload_ext ipygpu")
    until(lambda: not board.is_running() or board.status() == "zombie")
