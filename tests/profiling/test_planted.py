"""Real cells with a planted cause: the cause and the line are named, the advice helps, and healthy twins get none."""

import json
import re

import pytest

from ipygpu.system import cpus
from tests.profiling.planted import CASES, SET_UPS, VALIDATION
from tests.support.lab import codes, faults
from tests.truth import trainers

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(600)]


@pytest.fixture
def start(lab, cpu_env):
    def start(name):
        if name in ("trainer", "lightning"):
            (cpu_env.site / "trainers.pth").write_text(str(trainers.get().site))
        kernel = lab.kernel_in(cpu_env, HF_HUB_OFFLINE=1)
        kernel.run(SET_UPS[name])
        return kernel

    return start


def profile(kernel, cell, name="latest"):
    kernel.run(f"%%gpuprofile\n{cell}")
    kernel.run(f"{name} = %gpuprofile -o")
    return kernel.json("%gpuprofile")


def advice(found):
    """Marking the steps is not a cure."""
    fixes = [finding["fix"] for finding in found["findings"] if finding["code"] not in ("cpu-only", "no-steps")]
    return " ".join(fix["text"] for fix in fixes).strip(), [command for fix in fixes for command in fix["commands"]]


def slowest(found):
    """tf.data now and then stalls as an epoch ends, with or without ipygpu. That time is on the line of `fit`."""
    stall = found["cell"]["outside_steps_ms"] if found["framework"] == "tensorflow" else 0
    return max(found["lines"], key=lambda line: line["ms"] - (stall if "model.fit(" in line["source"] else 0))


def cause(found):
    return next(finding for finding in found["findings"] if finding["code"].endswith("-bound"))


def check(kernel, case):
    kernel.run(f"PAUSE = {case.pause}\n{case.before}")
    found = profile(kernel, case.cell, "before")
    costliest, (text, commands) = slowest(found), advice(found)
    assert (found["bottleneck"], faults(found)) == (case.bottleneck, [f"{case.bottleneck}-bound"]), found["summary"]
    assert (costliest["function"], costliest["source"].endswith("# planted")) == (case.function, True)
    assert f"line {costliest['line']}" in found["summary"]
    assert case.advice in text
    assert case.never not in text + str(commands)

    if commands or case.edit:
        kernel.run("\n".join(commands))
        after = profile(kernel, case.cell.replace(*case.edit or ("", "")))
        assert kernel.value("[latest.compare(before).is_clear, latest.compare(before).speedup > 1]") == [True, True], (
            kernel.value("repr(latest.compare(before))")
        )
        assert case.advice not in advice(after)[0], "it is already done"
        assert advice(after)[1] == []

    kernel.run(f"PAUSE = 0\n{case.before}")
    twin = profile(kernel, case.twin or case.cell)
    assert (faults(twin), advice(twin)) == ([], ("", [])), twin["findings"]
    assert "times faster" in kernel.value("latest.compare(before).summary")


@pytest.mark.follows("input-bound")
@pytest.mark.parametrize("name", SET_UPS)
def test_each_planted_cause_is_found_and_mended(start, subtests, name):
    kernel = start(name)
    for title, case in CASES.items():
        if case.kernel == name:
            with subtests.test(title):
                check(kernel, case)


@pytest.mark.parametrize("steps_per_execution", [1, 2], ids=["fetched from Python", "fetched inside the graph"])
def test_keras_over_the_whole_cell(start, subtests, steps_per_execution):
    kernel = start("keras")
    kernel.run(f"model = new_model(steps_per_execution={steps_per_execution})\nPAUSE = 0.008")
    kernel.run("rows = tf.data.Dataset.range(200).map(example)")

    with subtests.test("each epoch fills a shuffle buffer"):
        found = profile(kernel, "model.fit(rows.shuffle(200).batch(8), epochs=3, verbose=0);")
        assert (found["bottleneck"], slowest(found)["function"]) == ("input", "decode")
        assert found["cell"]["steps"]["input_fraction"] > 0.7
        assert found["cell"]["samples_per_step"] == 8 * steps_per_execution
        assert "jit_compile" not in json.dumps(found["findings"])

    with subtests.test("only the first epoch fills a cache"):
        found = profile(kernel, "model.fit(rows.cache().batch(8), epochs=5, verbose=0);")
        assert found["summary"].startswith("Only the first epoch is slow")
        assert advice(found) == ("", [])

    with subtests.test("evaluate has no loop to mark"):
        found = profile(kernel, "model.evaluate(rows.batch(8), verbose=0);")
        assert (found["bottleneck"], "ipygpu.step" in json.dumps(found["findings"])) == ("input", False)

    with subtests.test("the pipeline slows after the capture"):
        kernel.run(f"""
def later(number):
    if number >= 30 * {steps_per_execution}: time.sleep(0.1 / {steps_per_execution})
    return np.ones(8, "f")
decode, began = later, []
clock = keras.callbacks.LambdaCallback(
    on_epoch_begin=lambda *_: began.append(time.time()), on_epoch_end=lambda *_: began.append(time.time())
)
rows = tf.data.Dataset.range(70 * {steps_per_execution}).map(example).batch(1)""")
        found = profile(kernel, "model.fit(rows, callbacks=[clock], verbose=0);")
        whole = found["cell"]["steps"]
        assert (found["bottleneck"], slowest(found)["function"]) == ("input", "later")
        assert 4000 * 0.85 < whole["mean_ms"] * whole["count"] < 1000 * kernel.value("began[1] - began[0]")
        assert found["steps"]["mean_ms"] < whole["mean_ms"] / 1.5
        assert "steps-not-typical" in codes(found)


@pytest.mark.follows("input-bound")
def test_plain_python_is_not_sent_to_more_threads(start):
    kernel = start("keras")
    kernel.run("""
def decode(number):
    total = 0
    for count in range(1_000_000): total += count
    return np.ones(8, "f")
class Batches(keras.utils.PyDataset):
    __len__ = lambda self: 30
    __getitem__ = lambda self, index: (decode(index)[None], np.ones((1, 1), "f"))
batches = Batches()""")
    cell = "model.fit(tf.data.Dataset.range(15).map(example){}.batch(1), epochs=4, verbose=0);"
    text, _ = advice(profile(kernel, cell.format(""), "before"))
    assert ("num_parallel_calls" in text, ".cache()" in text) == (False, True)
    assert ".cache()" not in advice(profile(kernel, cell.format(".cache()")))[0]
    assert "times faster" in kernel.value("latest.compare(before).summary")

    text, commands = advice(profile(kernel, "model.fit(batches, verbose=0);"))
    assert "use_multiprocessing=True" in text
    kernel.run("\n".join(commands))
    found = profile(kernel, "model.fit(batches, verbose=0);")
    assert "decode" in [line["function"] for line in found["lines"][:2]], "it is followed into the processes"
    assert advice(found)[1] == []


@pytest.mark.follows("input-bound")
@pytest.mark.parametrize("name", VALIDATION)
def test_slow_validation_is_mended_in_its_own_loader(start, name):
    kernel, (loaders, cell, words) = start(name), VALIDATION[name]
    kernel.run(f"PAUSE = 0.04\n{loaders}")
    text, commands = advice(profile(kernel, cell, "before"))
    assert (words in text, "`held_out`" in text) == (True, True), text
    kernel.run("\n".join(commands))
    assert advice(profile(kernel, cell))[1] == []
    assert "faster" in kernel.value("latest.compare(before).summary")


def test_short_operations_take_no_time_from_the_python_between_them(start):
    kernel = start("torch")
    kernel.run("""
import json
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        for _ in range(2000):
            json.loads(json.dumps(list(range(4000))))  # planted
            yield torch.rand(8)""")
    lines = profile(kernel, "for batch in DataLoader(Stream(), 32):\n    train(batch)")["lines"]
    times = {line["source"].split()[0][:4]: line["ms"] for line in lines}
    assert times["json"] > 5 * times.get("for", 0)
    assert times["json"] > 0.4 * sum(line["ms"] for line in lines), "it is less exact on a busy machine"


def test_workers_that_start_in_each_epoch(start):
    kernel = start("torch")
    kernel.run("PAUSE = 0\ndef connect(worker):\n    time.sleep(0.4)")
    loader = "loader = DataLoader(Rows(16), 4, num_workers=1, worker_init_fn=connect{})"
    cell = "for epoch in range(6):\n    for batch in loader:\n        train(batch)"
    kernel.run(loader.format(""))
    assert "persistent_workers=True" in advice(profile(kernel, cell, "before"))[0]
    kernel.run(loader.format(", persistent_workers=True"))
    assert "persistent_workers" not in advice(profile(kernel, cell))[0]
    assert "times faster" in kernel.value("latest.compare(before).summary")


def test_a_busy_machine_is_not_mistaken_for_a_disk(lab, start):
    kernel = start("torch")
    kernel.run("""
class Busy(Rows):
    def __getitem__(self, index):
        for count in range(400_000): pass
        return torch.ones(8)""")
    for _ in range(min(4, 2 * len(cpus.allowed()))):
        lab.start("sh", "-c", "while :; do :; done")
    found = profile(kernel, "for batch in DataLoader(Busy(96), 4, num_workers=2):\n    train(batch)")
    assert (found["bottleneck"], slowest(found)["function"]) == ("input", "__getitem__")
    assert "that line computes" in str(cause(found)["evidence"])
    assert not re.search("disk|network|blocked", json.dumps(cause(found)))


def test_jax_names_the_function_and_the_shapes(start):
    kernel = start("jax")
    kernel.run("PAUSE = 1")
    found = profile(kernel, CASES["a new shape in every fourth step"].cell)
    assert "compiling `update` again, at line 3" in found["summary"]
    assert {"arguments: float32[9,8]", "arguments: float32[10,8]"} < set(cause(found)["evidence"])

    found = profile(kernel, "jax.jit(lambda x: jnp.sort(jnp.cumsum(jnp.tanh(x))))(weights);")
    assert (found["bottleneck"], "again" in found["summary"]) == ("compile", False)

    kernel.run("square = jax.jit(lambda x: jnp.tanh(x @ x))\nbig = square(jnp.ones((1200, 1200))).block_until_ready()")
    found = profile(
        kernel, "for _ in ipygpu.steps(range(12)):\n    big = square(big)\n    np.asarray(big.block_until_ready())"
    )
    assert found["summary"].startswith("The CPU is the limit"), "a line that waits for earlier work is not slow"
    assert advice(found) == ("", [])


def test_tokens_are_steps_and_samples_follow_accumulation(start):
    kernel = start("trainer")
    kernel.run("""
PAUSE = 0
settings = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=50, eos_token_id=None, bos_token_id=0)
model, prompt = transformers.GPT2LMHeadModel(settings).eval(), torch.ones((1, 4), dtype=int)""")
    for options in ("", ", num_beams=2"):
        found = profile(kernel, f"text = model.generate(prompt, max_new_tokens=40{options})")
        assert 36 <= found["cell"]["steps"]["count"] <= 40
        assert (found["capture"]["ended_by"], "no-steps" in codes(found)) == ("steps", False)
    assert kernel.value("torch.equal(text, model.generate(prompt, max_new_tokens=40, num_beams=2))")

    found = profile(
        kernel, "for _ in range(9):\n    model.generate(prompt, max_new_tokens=5)\n    train(torch.ones(8))"
    )
    assert found["cell"]["steps"]["count"] <= 8, "an optimizer's steps come before tokens"

    kernel.run(
        "trainer = new_trainer(Rows(240, lambda row: {'row': row}))\ntrainer.args.gradient_accumulation_steps = 3"
    )
    assert profile(kernel, "trainer.train();")["cell"]["samples_per_step"] == 12
