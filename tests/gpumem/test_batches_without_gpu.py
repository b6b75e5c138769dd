"""`max_batch` where no step reaches a GPU: what it refuses, and that it still puts back what the step changed."""

import collections
import queue
import random
import traceback
import types
import weakref

import pytest

import ipygpu

IMPORTS = "import ipygpu, jax, keras, numpy as np, tensorflow as tf, torch\nimport jax.numpy as jnp"
NO_GPU = "The step used no GPU memory"


def generator_step(size):
    yield size


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((32,), {}, "given an object of type int"),
        ((lambda: None,), {}, "can't be called with a size alone"),
        ((lambda size, model: None,), {}, "missing a required argument: 'model'"),
        ((generator_step,), {}, "a call would not run it"),
        ((pytest.fail, 64), {}, "write limit=N"),
        ((pytest.fail, iter([])), {}, "can't put back an object of type list_iterator"),
        *(((pytest.fail,), {"limit": limit}, "whole number above zero") for limit in (0, -1, 2.5, "8", True)),
    ],
)
def test_bad_input_is_refused_before_any_run(arguments, options, words):
    with pytest.raises(ipygpu.IpygpuError, match=words):
        ipygpu.max_batch(*arguments, **options)


def test_a_step_that_is_given_alone_is_warned_of():
    with pytest.warns(UserWarning, match="nothing that it changes") as caught, pytest.raises(ipygpu.IpygpuError):
        ipygpu.max_batch(lambda size: None)
    assert caught[0].filename == __file__


def test_an_object_in_a_list_that_cannot_be_put_back_is_warned_of():
    with pytest.warns(UserWarning, match="can't put back the Queue"), pytest.raises(ipygpu.IpygpuError, match=NO_GPU):
        ipygpu.max_batch(lambda size: None, [queue.Queue(), print, "text"])


def test_containers_and_generators_are_put_back_in_place():
    inner, generator = [1], random.Random(0)
    settings = types.SimpleNamespace(rate=0.1, seen={1}, recent=collections.deque([1], maxlen=1))
    state = {"inner": inner, "pair": (inner, generator), "settings": settings}
    state["itself"] = state
    before = (dict(state), generator.getstate(), random.getstate())

    def step(size):
        inner.append(generator.random() + random.random())
        settings.rate, settings.added = 0, True
        settings.seen.add(size)
        settings.recent.append(size)
        state.clear()

    with pytest.raises(ipygpu.IpygpuError, match=NO_GPU):
        ipygpu.max_batch(step, state)
    assert (state, generator.getstate(), random.getstate()) == before
    assert (state["inner"] is inner, inner) == (True, [1])
    assert vars(settings) == {"rate": 0.1, "seen": {1}, "recent": collections.deque([1])}


def test_the_steps_own_error_keeps_its_lines_and_not_its_variables():
    references = []

    def step(size):
        batch = {size}
        references.append(weakref.ref(batch))

        def forward():
            raise ValueError(len(batch))

        try:
            forward()
        except ValueError as error:
            raise KeyError("a bug") from error

    with pytest.raises(KeyError) as caught:
        ipygpu.max_batch(step, {})
    assert [reference() for reference in references] == [None]
    text = "".join(traceback.format_exception(caught.value))
    assert "in forward\n    raise ValueError(len(batch))\nValueError: 1" in text
    assert 'raise KeyError("a bug") from error' in text
    assert "search.py" not in text


def test_an_error_that_the_caller_is_handling_is_not_the_steps():
    try:
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    except RuntimeError:
        with pytest.raises(ZeroDivisionError):
            ipygpu.max_batch(lambda size: size / 0, {})


def test_running_out_of_ram_at_every_size():
    with pytest.raises(ipygpu.IpygpuError, match="Even a batch of 1 runs out of the host's RAM"):
        ipygpu.max_batch(lambda size: bytearray(2**60), {})


KERAS = """
model = keras.Sequential([keras.Input([4]), keras.layers.Dense(4), keras.layers.BatchNormalization(),
                          keras.layers.Dropout(0.5)])
model.compile("nadam", "mse", metrics=["mae"])
def step(n):
    model.train_on_batch(np.random.rand(n, 4), np.ones((n, 4)))
"""
CASES = {
    "Keras": KERAS
    + """
model.optimizer.build(model.trainable_variables)
state = [model]
values = lambda: [*model.weights, model.layers[-1].seed_generator.state, *model.optimizer.variables]
""",
    "TensorFlow": """
module = tf.Module()
module.weight, count, generator = tf.Variable(tf.ones(64)), tf.Variable(0), tf.random.Generator.from_seed(1)
@tf.function
def step(n):
    module.weight.assign_add(generator.normal([64]))
    count.assign_add(n)
state = [module, {"count": count}, generator]
values = lambda: [module.weight, count, generator.state]
""",
    "JAX": """
train = {"weights": {"w": jnp.arange(64.0)}, "moments": (jnp.ones(64), jnp.asarray(0)), "key": jax.random.key(1)}
update = jax.jit(lambda tree: jax.tree.map(lambda array: array + 1, tree), donate_argnums=0)
def step(n):
    train["weights"], train["moments"] = update((train["weights"], train["moments"]))
    train["key"], _ = jax.random.split(train["key"])
state = [train]
values = lambda: [train["weights"]["w"], *train["moments"], jax.random.key_data(train["key"])]
""",
    "PyTorch": """
model = torch.nn.Sequential(torch.nn.Embedding(9, 4, sparse=True), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
class Average:
    def __init__(self):
        self.shadow = [weight.detach().clone() for weight in model.parameters()]
average = Average()
def step(n):
    model(torch.randint(9, [n])).square().sum().backward()
    optimizer.step()
    for shadow, weight in zip(average.shadow, model.parameters()):
        shadow.lerp_(weight.detach(), 0.5)
step(4)
state = [model, optimizer, average]
values = lambda: [tensor.detach().to_dense() for tensor in [
    *model.state_dict().values(), *(weight.grad for weight in model.parameters()), *average.shadow,
    *(own["momentum_buffer"] for own in optimizer.state.values()), torch.get_rng_state()]]
""",
}


@pytest.mark.frameworks
@pytest.mark.parametrize("name", CASES)
def test_each_framework_is_put_back_after_real_training(kernel, name):
    kernel.run(CASES[name])
    picture = "[np.array(value).tolist() for value in values()]"
    before = kernel.value(picture)
    assert kernel.run("ipygpu.max_batch(step, *state)", ok=False).reply["evalue"].startswith(NO_GPU)
    assert kernel.value(picture) == before
    kernel.run("step(4)")
    assert kernel.value(picture) != before


@pytest.mark.frameworks
def test_what_cannot_be_put_back_is_never_passed_over(kernel):
    unbuilt = kernel.run(f"{KERAS}ipygpu.max_batch(step, model)", ok=False)
    assert "build(model.trainable_variables)" in unbuilt.reply["evalue"]
    donated = kernel.run("array = jnp.ones(4)\nipygpu.max_batch(lambda n: array.delete(), array)", ok=False)
    assert "could not put back one ArrayImpl: the step used it up" in donated.reply["evalue"]
    kernel.run("module = tf.Module()\ndef step(n): module.made = tf.Variable(1.0)")
    assert "new variables" in kernel.run("ipygpu.max_batch(step, module)", ok=False).reply["evalue"]
