"""Real cells, each with one planted cause on the line marked `# planted`.

In each, `PAUSE` is how long that line takes. With `PAUSE = 0` the cell is its own healthy twin.
"""

from dataclasses import dataclass

COMMON = """
import ipygpu, time, warnings, numpy as np
warnings.simplefilter("ignore")
"""
KERAS = f"""{COMMON}
import keras, tensorflow as tf
def new_model(**settings):
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **settings)
    model.fit(np.ones((8, 8), "f"), np.ones((8, 1), "f"), verbose=0)
    return model
model = new_model()
def batch():
    return np.ones((8, 8), "f"), np.ones((8, 1), "f")
def decode(number):
    if PAUSE: time.sleep(PAUSE)  # planted
    return np.ones(8, "f")
def example(number):
    return tf.ensure_shape(tf.numpy_function(decode, [number], tf.float32), [8]), tf.ones(1)
"""
TORCH = f"""{COMMON}
import torch
from torch.utils.data import DataLoader
torch.set_num_threads(1)
net = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(net.parameters(), 0.01)
def train(batch):
    optimizer.zero_grad()
    net(batch).sum().backward()
    optimizer.step()
class Rows(torch.utils.data.Dataset):
    def __init__(self, length, wrap=lambda row: row):
        self.length, self.wrap = length, wrap
    def __len__(self):
        return self.length
    def __getitem__(self, index):
        if PAUSE: time.sleep(PAUSE)  # planted
        return self.wrap(torch.ones(8))
"""
TRAINER = f"""{TORCH}
import transformers
class Net(torch.nn.Linear):
    def forward(self, row):
        return {{"loss": super().forward(row).sum()}}
def new_trainer(rows, **more):
    settings = transformers.TrainingArguments(
        "out", per_device_train_batch_size=4, num_train_epochs=1, save_strategy="no", disable_tqdm=True, report_to=[]
    )
    return transformers.Trainer(Net(8, 1), settings, train_dataset=rows, **more)
"""
LIGHTNING = f"""{TORCH}
import lightning
class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 1)
    def training_step(self, batch, index):
        return self.net(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)
def fit(module, *loaders):
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    lightning.Trainer(max_epochs=1, **quiet).fit(module, *loaders)
"""
JAX = f"""{COMMON}
import jax, jax.numpy as jnp
@jax.jit
def update(weights, rows):
    return weights - 0.01 * jnp.tanh(rows @ weights).mean()
weights = update(jnp.ones(8), np.ones((8, 8), "f"))
"""
SET_UPS = {"keras": KERAS, "torch": TORCH, "trainer": TRAINER, "lightning": LIGHTNING, "jax": JAX}


@dataclass(frozen=True)
class Case:
    kernel: str
    before: str
    cell: str
    bottleneck: str
    function: str
    advice: str
    """Words that the fix must have."""
    pause: float = 0.018
    edit: tuple[str, str] | None = None
    """How a user follows advice that has no code. With neither this nor code, the pause is taken out."""
    twin: str | None = None
    """The healthy cell, where taking the pause out is not enough."""
    never: str = "\0"
    """Words that no fix may have."""


CASES = {
    "a slow map": Case(
        "keras",
        "dataset = tf.data.Dataset.range(160).map(example).batch(4)",
        "model.fit(dataset, verbose=0);",
        "input",
        "decode",
        "num_parallel_calls",
    ),
    "a map among those of other libraries": Case(
        "keras",
        """
class Column(list):
    def map(self, function):
        return Column(map(function, self))
    def to_tf_dataset(self):
        return tf.data.Dataset.from_tensor_slices(list(self))
column = Column(range(160))
dataset = column.map(abs).to_tf_dataset().concatenate(
    tf.data.Dataset.from_tensor_slices(list(column.map(abs))).take(4)
).map(example).batch(4)""",
        "model.fit(dataset, verbose=0);",
        "input",
        "decode",
        "num_parallel_calls",
    ),
    "a py_function": Case(
        "keras",
        """
def augment(row):
    if PAUSE: time.sleep(PAUSE)  # planted
    return row
wrapped = lambda x, y: (tf.ensure_shape(tf.py_function(augment, [x], tf.float32), x.shape), y)
dataset = tf.data.Dataset.from_tensors(batch()).repeat(40).map(wrapped)""",
        "model.fit(dataset, verbose=0);",
        "input",
        "augment",
        "num_parallel_calls",
        pause=0.07,
    ),
    "a function inside the mapped one, which AutoGraph rewrites": Case(
        "keras",
        """
def prepare(x, y):
    def blur(rows):
        time.sleep(PAUSE)  # planted
        return rows
    return tf.ensure_shape(tf.numpy_function(blur, [x], tf.float32), x.shape), y
dataset = tf.data.Dataset.from_tensors(batch()).repeat(40).map(prepare)""",
        "model.fit(dataset, verbose=0);",
        "input",
        "blur",
        "num_parallel_calls",
        pause=0.07,
    ),
    "a PyDataset": Case(
        "keras",
        """
class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 40
    def __getitem__(self, index):
        if PAUSE: time.sleep(PAUSE)  # planted
        return batch()
batches = Batches()""",
        "model.fit(batches, verbose=0);",
        "input",
        "__getitem__",
        "workers=",
        pause=0.07,
        never="map",
    ),
    "a generator": Case(
        "keras",
        """
def generate():
    while True:
        if PAUSE: time.sleep(PAUSE)  # planted
        yield batch()
class Rewritten(keras.utils.PyDataset):
    __len__ = lambda self: 30
    __getitem__ = lambda self, index: next(generate())""",
        "model.fit(generate(), steps_per_epoch=30, verbose=0);",
        "input",
        "generate",
        "PyDataset with workers=",
        pause=0.07,
        edit=("generate()", "Rewritten(workers=2)"),
        never="map",
    ),
    "a callback": Case(
        "keras",
        """
class Report(keras.callbacks.Callback):
    def on_train_batch_end(self, index, logs=None):
        if PAUSE: time.sleep(PAUSE)  # planted
dataset = tf.data.Dataset.from_tensors(batch()).repeat(30)""",
        "model.fit(dataset, callbacks=[Report()], verbose=0);",
        "host",
        "on_train_batch_end",
        "less often",
        pause=0.07,
    ),
    "a Python number for a tf.function": Case(
        "keras",
        """
scale = tf.function(lambda rows, factor: tf.reduce_sum(tf.tanh(rows @ rows) * factor))
rows = tf.ones((8, 8))""",
        """for number in ipygpu.steps(range(40)):
    factor = float(number)
    scale(rows, factor if PAUSE else tf.constant(factor))  # planted""",
        "compile",
        "<module>",
        "tensors in place of Python numbers",
    ),
    "a tf.function inside the loop": Case(
        "keras",
        """
def square(rows):
    return tf.tanh(rows @ rows)
rows, once = tf.ones((8, 8)), tf.function(square)
once(rows);""",
        """for _ in ipygpu.steps(range(40)):
    (tf.function(lambda rows: square(rows)) if PAUSE else once)(rows)  # planted""",
        "compile",
        "<module>",
        "once, outside the loop",
        edit=("tf.function(lambda rows: square(rows))", "once"),
    ),
    "a step with no tf.function": Case(
        "keras",
        """
def layers(x):
    for _ in range(300): x = tf.tanh(x * x)  # planted
    return x
rows, compiled = tf.ones(8), tf.function(layers)
compiled(rows), layers(rows);""",
        "for _ in ipygpu.steps(range(40)):\n    (layers if PAUSE else compiled)(rows)",
        "host",
        "layers",
        "@tf.function",
        edit=("layers if", "compiled if"),
    ),
    "a dataset with no workers": Case(
        "torch",
        "loader = DataLoader(Rows(160), 4)",
        "for batch in loader:\n    train(batch)",
        "input",
        "__getitem__",
        "num_workers=",
    ),
    "a dataset in workers": Case(
        "torch",
        "loader = DataLoader(Rows(240), 4, num_workers=8)",
        "for batch in loader:\n    train(batch)",
        "input",
        "__getitem__",
        "cheaper",
        pause=0.06,
        twin="for batch in DataLoader(Rows(240), 4):\n    train(batch)",
        never="num_workers",
    ),
    "a collate function": Case(
        "torch",
        """
def collate(rows):
    if PAUSE: time.sleep(PAUSE)  # planted
    return torch.stack(rows)
loader = DataLoader([torch.ones(8)] * 160, 4, collate_fn=collate)""",
        "for batch in loader:\n    train(batch)",
        "input",
        "collate",
        "num_workers=",
        pause=0.07,
    ),
    "slow Python in the loop": Case(
        "torch",
        """
def clean(count):
    return sum([number * number for number in range(count)])  # planted""",
        "for _ in range(30):\n    clean(int(PAUSE * 3e7))\n    train(torch.ones(4, 8))",
        "host",
        "clean",
        "cheaper",
    ),
    "a loop over a tensor's items": Case(
        "torch",
        "values = torch.ones(1500)",
        """for _ in ipygpu.steps(range(25)):
    total = sum(value * value for value in values) if PAUSE else (values * values).sum()  # planted""",
        "host",
        "<module>",
        "one operation on the whole tensor",
    ),
    "the Trainer's dataset": Case(
        "trainer",
        "trainer = new_trainer(Rows(160, lambda row: {'row': row}))",
        "trainer.train();",
        "input",
        "__getitem__",
        "dataloader_num_workers=",
        never="DataLoader",
    ),
    "the Trainer's callback": Case(
        "trainer",
        """
class Report(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        if PAUSE: time.sleep(PAUSE)  # planted
trainer = new_trainer([{"row": torch.ones(8)}] * 120, callbacks=[Report()])""",
        "trainer.train();",
        "host",
        "on_step_end",
        "less often",
        pause=0.07,
    ),
    "Lightning's dataset": Case(
        "lightning",
        "loader = DataLoader(Rows(160), 4)",
        "fit(Lit(), loader)",
        "input",
        "__getitem__",
        "train_dataloader",
    ),
    "Lightning's step": Case(
        "lightning",
        """
class Slow(Lit):
    def training_step(self, batch, index):
        if PAUSE: time.sleep(PAUSE)  # planted
        return super().training_step(batch, index)""",
        "fit(Slow(), DataLoader([torch.ones(8)] * 120, 4))",
        "host",
        "training_step",
        "cheaper",
        pause=0.07,
    ),
    "a generator for JAX": Case(
        "jax",
        """
def batches():
    for _ in range(30):
        if PAUSE: time.sleep(PAUSE)  # planted
        yield np.ones((8, 8), "f")""",
        "for rows in ipygpu.steps(batches()):\n    weights = update(weights, rows)",
        "input",
        "batches",
        "cheaper",
        pause=0.07,
        never="map",
    ),
    "a new shape in every fourth step": Case(
        "jax",
        "",
        """for step in ipygpu.steps(range(40)):
    rows = np.ones((9 + step // 4 if PAUSE else 8, 8), "f")
    weights = update(weights, rows)  # planted""",
        "compile",
        "<module>",
        "Pad the arguments",
    ),
    "jit inside an unmarked loop": Case(
        "jax",
        "once = jax.jit(lambda x: jnp.tanh(x) * 2)\nonce(weights);",
        """for _ in range(30):
    function = jax.jit(lambda x: jnp.tanh(x) * 2) if PAUSE else once
    weights = function(weights)  # planted""",
        "compile",
        "<module>",
        "once, outside the loop",
    ),
    "a step with no jit": Case(
        "jax",
        """
def layers(x):
    for _ in range(300): x = jnp.tanh(x * x)  # planted
    return x
compiled = jax.jit(layers)
compiled(weights), layers(weights);""",
        "for _ in ipygpu.steps(range(60)):\n    weights = (layers if PAUSE else compiled)(weights)",
        "host",
        "layers",
        "@jax.jit",
    ),
}

# (the loaders, the cell, words that the fix must have)
VALIDATION = {
    "keras": (
        """
# The autotuner's thread can oversleep the end of an epoch by as long again, which would hide the gain.
untuned = tf.data.Options()
untuned.autotune.enabled = False
dataset = tf.data.Dataset.from_tensors(batch()).repeat(10).with_options(untuned)
held_out = tf.data.Dataset.range(80).map(example).batch(4).with_options(untuned)""",
        "model.fit(dataset, validation_data=held_out, epochs=2, verbose=0);",
        "num_parallel_calls",
    ),
    "torch": (
        "loader, held_out = DataLoader([torch.ones(8)] * 120, 4), DataLoader(Rows(80), 4)",
        "for batch in ipygpu.steps(loader): train(batch)\nfor batch in held_out: net(batch)",
        "num_workers=",
    ),
    "lightning": (
        """
loader, held_out = DataLoader([torch.ones(8)] * 120, 4), DataLoader(Rows(80), 4)
class Validated(Lit):
    def validation_step(self, batch, index):
        return self.net(batch).sum()""",
        "fit(Validated(), loader, held_out)",
        "evaluates",
    ),
}
