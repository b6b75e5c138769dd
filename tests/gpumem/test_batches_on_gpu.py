"""`max_batch` on a real GPU, where kernels train the model, cuDNN takes workspaces and a context grows."""

import importlib.util

import pytest

from tests.gpumem.batch_models import IMPORTS, MODELS, TRAINING

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(900)]

SURVIVES = """
def survives(n, steps):
    try:
        for _ in range(steps):
            step(n)
    except Exception as error:
        assert "RESOURCE_EXHAUSTED" in str(error) or "ResourceExhausted" in type(error).__name__, error
        return False
    return True
"""
OTHERS = {
    "tensorflow": """
import ipygpu, numpy as np, tensorflow as tf
gpus = tf.config.list_physical_devices("GPU")
for gpu in gpus[:1]:
    tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(memory_limit=2048)])
state = [tf.Variable(tf.random.normal([1024, 1024]) / 32) for _ in range(4)]
def step(n):
    with tf.GradientTape() as tape:
        hidden = tf.ones([n, 1024])
        for weight in state:
            hidden = tf.tanh(hidden @ weight)
    for weight, gradient in zip(state, tape.gradient(hidden, state)):
        weight.assign_sub(gradient / n)
""",
    "jax": """
import ipygpu, jax, numpy as np
gpus = jax.default_backend() == "gpu"
state = [jax.random.normal(jax.random.key(seed), (1024, 1024)) / 32 for seed in range(4)]
def loss(weights, hidden):
    for weight in weights:
        hidden = jax.numpy.tanh(hidden @ weight)
    return hidden.mean()
@jax.jit
def update(weights, batch):
    return [weight - gradient for weight, gradient in zip(weights, jax.grad(loss)(weights, batch))]
def step(n):
    state[:] = jax.block_until_ready(update(state, jax.numpy.ones((n, 1024))))
""",
}


def start(gpu_lab, framework, cell, has_gpu, **variables):
    if importlib.util.find_spec(framework) is None:
        pytest.skip(f"needs {framework}")
    kernel = gpu_lab.kernel("gpu", **variables)
    kernel.run(cell)
    if not kernel.value(has_gpu):
        pytest.skip(f"needs a build of {framework} that sees the GPU")
    return kernel


def find_and_judge(kernel):
    """Gives the result, once the model is seen to be as it was and the size to be the largest."""
    kernel.run("before = {name: value.cpu() for name, value in model.state_dict().items()}")
    kernel.run("seed = torch.cuda.get_rng_state()\nfit = ipygpu.max_batch(step, model, optimizer)", timeout=600)
    assert kernel.value("all(value.cpu().equal(before[name]) for name, value in model.state_dict().items())")
    assert kernel.value("[len(optimizer.state), torch.cuda.get_rng_state().equal(seed)]") == [0, True]
    fit = kernel.value("fit.to_dict()")
    assert kernel.value(f"steps_run(step, {fit['batch_size']}, 10)") == 10
    assert kernel.value(f"steps_run(step, {fit['batch_size'] * 11 // 10 + 1})") < 3
    return fit


@pytest.mark.parametrize("name", MODELS)
def test_the_size_trains_and_a_tenth_more_does_not(gpu_lab, name):
    kernel = start(gpu_lab, "torch", IMPORTS, "torch.cuda.is_available()")
    kernel.run(MODELS[name] + TRAINING)
    fit = find_and_judge(kernel)
    # cuDNN's workspaces do not grow on a line, and an older PyTorch gives no history.
    if name != "convolutional net" and kernel.value("hasattr(torch._C, '_cuda_isHistoryEnabled')"):
        assert len(fit["runs"]) <= 5


@pytest.mark.parametrize("setting", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_the_other_allocators(gpu_lab, setting):
    kernel = start(gpu_lab, "torch", IMPORTS, "torch.cuda.is_available()", PYTORCH_CUDA_ALLOC_CONF=setting)
    kernel.run(MODELS["MLP"] + TRAINING)
    assert find_and_judge(kernel)["verified"]


@pytest.mark.parametrize("framework", OTHERS)
def test_a_search_by_failures(gpu_lab, framework):
    kernel = start(gpu_lab, framework, OTHERS[framework] + SURVIVES, "bool(gpus)", XLA_PYTHON_CLIENT_MEM_FRACTION=".2")
    kernel.run("before = [np.array(weight) for weight in state]\nfit = ipygpu.max_batch(step, state)", timeout=800)
    assert kernel.value("all(np.array_equal(weight, saved) for weight, saved in zip(state, before))")
    assert kernel.value("[survives(fit.batch_size, 5), survives(fit.batch_size * 11 // 10 + 1, 3)]") == [True, False]
