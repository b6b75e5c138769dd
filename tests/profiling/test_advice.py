"""The lines of code in a profile's advice, run as printed on CPU builds. What is counted is work, and never time."""

import re
import textwrap

import pytest

from ipygpu.system import cpus
from tests.support.lab import codes
from tests.support.profiles import step_times

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(400)]
WORKERS = min(8, int(cpus.usable()))


def advice(kernel, code):
    (finding,) = (finding for finding in kernel.json("%gpuprofile")["findings"] if finding["code"] == code)
    return finding["fix"]["commands"]


def advice_for(kernel, framework, problem):
    """For a problem that a capture on the CPU shows only by chance of timing."""
    kernel.run("from ipygpu import frameworks\nfrom ipygpu.frameworks.base.profiler import Problem")
    return kernel.value(f"frameworks.get({framework!r}).profiler().fixes[Problem.{problem}].commands")


@pytest.mark.follows("no-steps")
def test_each_way_to_mark_steps_works(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run("import torch\nbatches = [torch.ones(9, 9)] * 5")
    shown = kernel.run("%%gpuprofile\nfor batch in batches: batch @ batch").displays[-2]["text/plain"]
    pasted = textwrap.dedent(shown.partition("like this:\n")[2].partition("\n\n")[0])
    assert pasted == "\n".join(advice(kernel, "no-steps"))
    loop = "%%gpuprofile\nleft = list(batches)\nwhile left:\n    {}\n    left.pop() + 1"
    kernel.run(loop.format("pass"))
    (mark,) = advice(kernel, "no-steps")
    for code, steps in ((f"%%gpuprofile\n{pasted}", 5), (loop.format(mark), 4)):
        kernel.run("globals().pop('ipygpu', None)")
        kernel.run(code)
        found = kernel.json("%gpuprofile")
        assert "no-steps" not in codes(found)
        assert len(step_times(found)) == steps


def test_a_loader_of_ones_own_comes_to_count_as_input(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run("import ipygpu, time, torch\ndef load():\n for _ in range(6): time.sleep(0.2); yield torch.ones(2)")
    kernel.run("%%gpuprofile\nfor batch in load(): ipygpu.step(); batch + 1")
    assert "ipygpu.steps()" in kernel.json("%gpuprofile")["findings"][1]["fix"]["text"]
    kernel.run("%%gpuprofile\nfor batch in ipygpu.steps(load()): batch + 1")
    assert kernel.json("%gpuprofile")["bottleneck"] == "input"


@pytest.mark.follows("input-bound")
def test_pytorchs_loader_moves_to_other_processes(lab, cpu_env):
    (lab.work / "rows.py").write_text("""
import os, time, torch
class Slow:
    def __len__(self): return 32
    def __getitem__(self, index):
        time.sleep(0.05)
        return os.getpid()
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        for number in range(16): time.sleep(0.05); yield number
def seed(worker): os.environ["SEEDED"] = "yes"
def collate(rows): return torch.tensor(rows), os.environ.get("SEEDED")
""")
    kernel = lab.kernel_in(cpu_env)
    kernel.run("import os, rows\nfrom torch.utils.data import DataLoader")
    for workers in (0, 1):
        kernel.run(f"loader = DataLoader(rows.Slow(), 2, num_workers={workers})")
        kernel.run("%%gpuprofile\nfor batch in loader: batch + 1")
        kernel.run("\n".join(advice(kernel, "input-bound")))
        kernel.run("%%gpuprofile\nloaded_by = {int(batch[0]) for batch in loader}")
        assert len(set(kernel.value("list(loaded_by)")) - {kernel.value("os.getpid()")}) == WORKERS
        assert advice(kernel, "input-bound") == []

    kernel.run("loader = DataLoader(rows.Stream(), 2)")
    kernel.run("%%gpuprofile\nfor batch in loader: batch + 1")
    kernel.run("\n".join(advice(kernel, "input-bound")))
    assert kernel.value("[loader.num_workers, sum(map(len, loader))]") == [1, 16], "the data is not repeated"

    settings = "num_workers=1, multiprocessing_context='spawn', worker_init_fn=rows.seed, collate_fn=rows.collate"
    kernel.run(f"loader = DataLoader(rows.Slow(), 2, {settings})")
    kernel.run("%%gpuprofile\nfor batch, seeded in loader: pass")
    lines = kernel.json("%gpuprofile")["lines"]
    assert next(line["ms"] for line in lines if line["function"] == "__getitem__") > 1000
    assert kernel.value("[seeded, loader.worker_init_fn is rows.seed]") == ["yes", True]
    assert not list(lab.temporary.glob("ipygpu-lines-*"))


@pytest.mark.follows("host-bound")
def test_keras_runs_many_steps_in_one_call(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run("""
import keras, numpy as np
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
def calls():
    made = []
    counter = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda *_, **__: made.append(1))
    model.fit(np.ones((64, 2)), np.ones((64, 1)), batch_size=1, verbose=0, callbacks=[counter])
    return len(made)
model.compile("sgd", "mse")
""")
    kernel.run("%%gpuprofile -o\nmodel.fit(np.ones((64, 2)), np.ones((64, 1)), batch_size=1, verbose=0)")
    kernel.run("from ipygpu.profiling import profilers\nloader = _._capture.loader")
    kernel.run(kernel.value("profilers.of_any('keras').advise_on_overhead(loader, 'tensorflow').commands[0]"))
    assert kernel.value("[calls(), int(model.optimizer.iterations)]") == [2, 64 + 64]
    for precision in ("float16", "bfloat16"):
        kernel.run("del keras")
        kernel.run(advice_for(kernel, "tensorflow", f"COULD_USE_{precision.upper()}")[0])
        assert kernel.value("keras.layers.Dense(1).compute_dtype") == precision


@pytest.mark.follows("host-bound", "compile-bound")
def test_a_compiled_model_starts_fewer_operations(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run("""
import ipygpu, torch
model, batch = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(20))), torch.ones(8)
def operations():
    model(batch)
    with torch.profiler.profile() as profile:
        model(batch)
    return sum(event.name == "aten::tanh" for event in profile.events())
expected = model(batch)
""")
    assert kernel.value("operations()") == 20
    advice_for(kernel, "torch", "LAUNCH_OVERHEAD")
    text = kernel.value("frameworks.get('torch').profiler().fixes[Problem.LAUNCH_OVERHEAD].text")
    kernel.run("model = " + re.search(r"torch\.compile\(.*\)", text)[0])
    assert kernel.value("[operations(), torch.allclose(model(batch), expected)]") == [0, True]

    for precision in ("float16", "bfloat16"):
        kernel.run("del torch")
        code = "\n".join(advice_for(kernel, "torch", f"COULD_USE_{precision.upper()}"))
        kernel.run(code)
        kernel.run(code.replace("'cuda'", "'cpu'").replace("...", "product = torch.ones(2, 2) @ torch.ones(2, 2)"))
        assert kernel.value("str(product.dtype)") == f"torch.{precision}"

    kernel.run("def wave(x): return x.sin() + 1\nstep = torch.compile(wave, backend='eager', dynamic=False)")
    kernel.run("%%gpuprofile\nfor size in ipygpu.steps(range(2, 8)): step(torch.ones(size))")
    assert "compiling `wave` again" in kernel.json("%gpuprofile")["summary"]
    kernel.run(advice(kernel, "compile-bound")[0])
    assert "Recompiling function wave" in kernel.run("step(torch.ones(9));").stream("stderr")


@pytest.mark.follows("compile-bound")
def test_jax_says_why_it_compiles_again(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run("import ipygpu, jax, numpy as np\nstep = jax.jit(lambda x: x @ x)\nstep(np.ones(1));")
    cell = kernel.run("%%gpuprofile\nfor size in ipygpu.steps(range(2, 8)): step(np.ones(size))")
    assert "CACHE MISS" not in cell.stream("stderr")
    assert "Compiling" not in cell.stream("stderr"), "JAX's log is read, and not shown"
    kernel.run("import os; os.remove(next(__import__('pathlib').Path().rglob('ipygpu-cell.json')))")
    kernel.run("%gpuprofile gpu-profiles")  # as a capture that names no function
    kernel.run(advice(kernel, "compile-bound")[0])
    assert "CACHE MISS" in kernel.run("step(np.ones(9));").stream("stderr")
    kernel.run("jax.config.update('jax_log_compiles', True)")
    assert "Compiling" in kernel.run("%%gpuprofile\nstep(np.ones(10));").stream("stderr")
