"""Real TensorFlow tensors and Keras models, on the CPU."""

import pytest

from tests.gpumem.checks import MIB, check_free, holders, sizes

pytestmark = pytest.mark.frameworks
IMPORTS = "import tensorflow as tf, keras, numpy as np"


def test_the_report_does_not_start_it_and_the_setting_is_late_only_once_it_has(kernel):
    ask = "(lambda setting: setting and [setting.is_late, setting.was_missed])(ours.TensorFlowMemory().preallocation())"
    kernel.run("from ipygpu.frameworks.tensorflow import memory as ours; from tensorflow.python.eager import context")
    kernel.run("from ipygpu.gpumem.state import gather_state; __import__('jax');")
    kernel.run("%gpumem --free")
    kernel.run("%%gpumem\npass")
    assert kernel.value("context.context()._initialized") is False
    assert kernel.value(ask) == [False, False]
    assert kernel.value("list(gather_state(get_ipython(), 1).preallocating)") == ["tensorflow"]
    kernel.run("%env TF_FORCE_GPU_ALLOW_GROWTH=true")
    assert kernel.value(ask) is None
    kernel.run("%env TF_FORCE_GPU_ALLOW_GROWTH=")
    kernel.run("tf.ones(1);")
    assert kernel.value(ask) == [True, False]
    kernel.run("%env TF_FORCE_GPU_ALLOW_GROWTH=true")
    assert kernel.value(ask) == [True, True]


def test_sizes_are_exact_and_shared_storage_counts_once(kernel):
    kernel.run("""
x = tf.random.normal([512, 512])
flat, same, rows = tf.reshape(x, [-1]), tf.identity(x), x[256:]
weight = tf.Variable(tf.random.normal([1000]))

read = weight.read_value()
flags, words = tf.ones([300], tf.bool), tf.constant(['a'])
ragged = tf.RaggedTensor.from_row_splits(tf.random.normal([10], dtype=tf.bfloat16), np.array([0, 4, 10]))
growing = tf.Variable(tf.random.normal([7]), shape=tf.TensorShape(None))
""")
    found = holders(kernel)
    assert {name: holder["bytes"] for name, holder in found.items()} == {
        "x": MIB,
        "weight": 4000,
        "flags": 300,
        "ragged": 20 + 24,
        "growing": 28,
    }
    assert found["x"]["shared_with"] == ["flat", "same", "rows"]
    assert [found["x"]["largest"][0][key] for key in ("shape", "dtype")] == [[512, 512], "float32"]


def test_variables_that_are_copied_when_read_stay_apart(kernel):
    kernel.run("""
a, b = (tf.Variable(tf.random.normal([100, 10])) for _ in range(2))
a.sparse_read([0]), b.sparse_read([0])
c = a.read_value()
""")
    assert sizes(kernel) == dict.fromkeys("abc", 4000)


def test_datasets_and_traced_functions_hold_tensors(kernel):
    kernel.run("""
data = tf.data.Dataset.from_tensor_slices(tf.random.normal([2**18])).batch(4)
def build():
    table = tf.random.normal([2**19])
    return tf.function(lambda x: x + table).get_concrete_function(tf.TensorSpec([]))
traced = build()
""")
    assert {name: size // MIB for name, size in sizes(kernel).items()} == {"traced": 2, "data": 1}


def test_a_trained_keras_model_has_weights_and_optimizer_state(kernel):
    kernel.run("""
model = keras.Sequential([keras.Input([100]), keras.layers.Dense(50, name='wide'), keras.layers.Dense(1)], name='net')
model.compile('adam', 'mse')
model.fit(np.ones([4, 100]), np.ones([4, 1]), verbose=0)
total = lambda variables: sum(variable.numpy().nbytes for variable in variables)
""")
    (model,) = holders(kernel).values()
    assert model["roles"] == {
        "optimizer state": kernel.value("total(model.optimizer.variables)"),
        "weights": kernel.value("total(model.variables + model.metrics_variables)"),
    }
    assert next(tensor["name"] for tensor in model["largest"] if tensor["role"] == "weights") == "net/wide/kernel"


def test_free(kernel):
    check_free(kernel, "tf.random.normal([2**18])")


def test_finding_a_tensors_address_does_not_keep_its_memory(kernel):
    """Whether freed RAM goes back to the system or into oneDNN's pool depends on the CPU. Neither grows."""
    kernel.run("import psutil")
    resident = []
    for _ in range(3):
        kernel.run("tf.ones([2**25])")
        kernel.run("%gpumem")
        before = kernel.value("psutil.Process().memory_info().rss")
        (release,) = kernel.json("%gpumem --free")["freed"]["devices"]
        resident.append(kernel.value("psutil.Process().memory_info().rss"))
        assert release["released"] == 128 * MIB
        assert release["returned"] == pytest.approx(before - resident[-1], abs=32 * MIB)
        assert release["returned"] > 100 * MIB or "keeps freed RAM" in release["reason"]
    assert resident[-1] - resident[0] < 64 * MIB


def test_really_running_out_of_ram_is_not_blamed_on_the_gpu(kernel):
    note = kernel.run("tf.ones([2**23, 2**23])", ok=False).text
    assert "TensorFlow ran out of the host's RAM" in note
    assert f"asked for {2**18}.00 GiB" in note


def test_its_gpus_are_renumbered_as_cudas(kernel):
    """The context's own fields, as `set_visible_devices` and a split leave them, on a context that never starts."""
    kernel.run("""
from unittest import mock
from tensorflow.python.eager import context
from ipygpu.frameworks.tensorflow import memory as ours
gpus = [context.PhysicalDevice(f'/physical_device:GPU:{index}', 'GPU') for index in range(3)]
staged = context.Context()
staged._physical_devices, staged._visible_device_list = gpus, list(gpus)
staged._memory_growth_map, staged._pluggable_devices = dict.fromkeys(gpus), []
staged.set_visible_devices(gpus[1:], 'GPU')
staged.set_logical_device_configuration(gpus[1], [context.LogicalDeviceConfiguration(100)] * 2)
with mock.patch.object(context, '_context', staged):
    devices = [ours._device(f'/job:localhost/replica:0/task:0/device:GPU:{index}') for index in range(3)]
    setting = ours.TensorFlowMemory().preallocation()
""")
    assert kernel.value("[devices, setting]") == [["cuda:1", "cuda:1", "cuda:2"], None]
