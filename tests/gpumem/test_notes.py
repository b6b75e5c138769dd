"""The note after running out of memory, on errors that PyTorch's real allocator raises. Its advice is followed."""

import re

import pytest

from tests.gpumem import peak_cases
from tests.support.runtime import Machine, runtime_lab  # noqa: F401 - a fixture

INSTALLS = "torch"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]

# A batch of `batch(64)` takes 64 MiB, and so do the model's output and each of the two activations that it saves.
SET_UP = """
import collections, gc, torch, weakref
from torch import nn
gc.disable()  # so that no test depends on when Python collects
def batch(mib, device='cuda'):
    return torch.empty(mib * 1024, 256, device=device)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())
        self.head = nn.Linear(256, 256)
    def forward(self, inputs):
        hidden = self.body(inputs)
        logits = self.head(hidden)
        return logits
model, x = Net().cuda(), batch(64)
def step(mib):
    inputs = batch(mib)
    model(inputs).sum().backward()
"""


@pytest.fixture(scope="module")
def machine(runtime_lab):  # noqa: F811
    return Machine(runtime_lab, 2048, 1024)


@pytest.fixture(scope="module")
def shared(machine):
    kernel = machine.kernel()
    kernel.run("%config InteractiveShell.ast_node_interactivity = 'none'\n%xmode Minimal")
    return kernel


@pytest.fixture
def kernel(shared):
    shared.run("%reset -f")
    shared.run("%gpumem --free")
    shared.run(SET_UP)
    return shared


class Note:
    def __init__(self, kernel, code):
        cell = kernel.run(code, ok=False)
        assert cell.reply["ename"] in ("OutOfMemoryError", "ValueError"), cell.reply["evalue"]
        self.kernel, self.cell, self.text = kernel, code, cell.text
        self.code = re.search(r"\[([a-z]+(?:-[a-z]+)*)\] ", self.text)[1]
        lines = cell.displays[-1]["text/plain"].partition("    Fix: ")[2].splitlines()
        self.commands = [line.strip() for line in lines if line.startswith("      ")]
        self.fix = self.text.partition("Fix: ")[2]

    def release(self):
        """Runs what the note says to run before a retry."""
        steps = re.search(r"(?:First|Then|retry) run ((?:`[^`]+`(?:, | and )?)+)", self.text)
        for step in re.findall("`(.+?)`", steps[1]):
            self.kernel.run(step)

    def run_commands(self):
        assert self.commands
        for command in self.commands:
            self.kernel.run(command)

    def changed(self, code, *old):
        """The code, with the note's commands in place of these statements."""
        for statement, command in zip(old, self.commands, strict=True):
            assert statement in code
            code = code.replace(statement, command)
        return code


LOOP = "for n in range(40):\n    "
NO_GRAD = "with torch.no_grad():\n  for n in range(40):\n    "
# The cell, what the title says, the statement at fault, and that statement as the note rewrites it.
GROWING = {
    "a list of losses": (
        f"losses = []\n{LOOP}losses.append(model(x).sum())",
        "losses keeps growing, and holds 1.50 GiB of autograd graphs",
        "losses.append(model(x).sum())",
        "losses.append(model(x).sum().item())",
    ),
    "losses that are stacked later": (
        f"losses = []\n{LOOP}loss = model(x).sum()\n    losses.append(loss)\nmean = torch.stack(losses).mean()",
        "losses keeps growing",
        "losses.append(loss)",
        "losses.append(loss.detach().cpu())",
    ),
    "a total": (
        f"total = 0\n{LOOP}loss = model(x).sum()\n    total += loss",
        "total keeps growing",
        "total += loss",
        "total += loss.item()",
    ),
    "a running mean in a function": (
        "def run():\n  mean = 0\n  for n in range(40):\n    mean = 0.9 * mean + model(x).sum()\nrun()",
        "mean in run keeps growing",
        "mean = 0.9 * mean + model(x).sum()",
        "mean = 0.9 * mean + model(x).sum().item()",
    ),
    "a training loop that retains its graphs": (
        f"log = {{'loss': []}}\n{LOOP}loss = model(x).sum()\n    loss.backward(retain_graph=True)\n"
        "    log['loss'].append(loss)",
        "log['loss'] keeps growing",
        "log['loss'].append(loss)",
        "log['loss'].append(loss.item())",
    ),
    "a total that is reset now and then": (
        f"running = 0\n{LOOP}running += model(x).sum()\n    if n == 30: running = 0",
        "running keeps growing",
        "running += model(x).sum()",
        "running += model(x).sum().item()",
    ),
    "validation beside training": (
        "for epoch in range(2):\n  loss = model(x).sum()\n  loss.backward()\n  losses = []\n"
        f"  {LOOP}loss = model(x).sum()\n    losses.append(loss)",
        "losses keeps growing",
        "losses.append(loss)",
        "losses.append(loss.item())",
    ),
    "outputs without graphs": (
        f"outputs = []\n{NO_GRAD}outputs.append(model(x))",
        "outputs keeps growing, and holds 1.50 GiB of tensors on the GPU",
        "outputs.append(model(x))",
        "outputs.append(model(x).detach().cpu())",
    ),
    "a dictionary in a function": (
        "@torch.no_grad()\ndef run():\n  found = {}\n  for n in range(40):\n    found[n] = model(x)\nrun()",
        "found in run keeps growing",
        "found[n] = model(x)",
        "found[n] = model(x).detach().cpu()",
    ),
    "an attribute, in a method that is not running": (
        "class Meter:\n  def __init__(self): self.seen = []\n  def update(self, value):\n    self.seen.append(value)\n"
        f"meter = Meter()\n{NO_GRAD}meter.update(model(x))",
        "meter.seen keeps growing",
        "self.seen.append(value)",
        "self.seen.append(value.detach().cpu())",
    ),
    "a list under another name": (
        f"def collect(store):\n  store.append(model(x))\nhistory = []\n{NO_GRAD}collect(history)",
        "history keeps growing",
        "store.append(model(x))",
        "store.append(model(x).detach().cpu())",
    ),
    "a hook": (
        "model, seen = Net().cuda(), []\n"
        f"model.head.register_forward_hook(lambda layer, given, made: seen.append(made))\n{NO_GRAD}model(x)",
        "seen keeps growing",
        "seen.append(made)",
        "seen.append(made.detach().cpu())",
    ),
    "slices that keep the whole": (
        f"firsts = []\n{NO_GRAD}firsts += [model(x)[0]]",
        "firsts keeps growing",
        "firsts += [model(x)[0]]",
        "firsts += [model(x)[0].detach().cpu()]",
    ),
    "a join in each step": (
        "joined = batch(730)\nwith torch.no_grad():\n  for n in range(2):\n    joined = torch.cat([joined, model(x)])",
        "joined keeps growing",
        "joined = torch.cat([joined, model(x)])",
        "joined = torch.cat([tensor.detach().cpu() for tensor in [joined, model(x)]])",
    ),
    "a join in a function": (
        "@torch.no_grad()\ndef run():\n  parts = []\n  for n in range(14):\n    parts.append(model(x))\n"
        "  return torch.stack(parts)\nrun()",
        "parts in run holds 0.88 GiB of tensors on the GPU, and joining them takes 0.88 GiB more",
        "return torch.stack(parts)",
        "return torch.stack([tensor.detach().cpu() for tensor in parts])",
    ),
    "a comprehension": (
        "losses = [model(x).sum() for n in range(40)]",
        "had collected took 1.50 GiB",
        "losses = [model(x).sum() for n in range(40)]",
        "losses = [model(x).sum().detach().cpu() for n in range(40)]",
    ),
    "under %%time": (
        f"%%time\nlosses = []\n{LOOP}losses.append(model(x).sum())",
        "losses keeps growing",
        "losses.append(model(x).sum())",
        "losses.append(model(x).sum().item())",
    ),
    "under %%gpumem": (
        f"%%gpumem\nlosses = []\n{LOOP}losses.append(model(x).sum())",
        "losses keeps growing",
        "losses.append(model(x).sum())",
        "losses.append(model(x).sum().item())",
    ),
}


@pytest.mark.follows("results-gathered")
@pytest.mark.parametrize("name", GROWING)
def test_what_grows_is_named_and_the_changed_line_ends_the_error(kernel, name):
    cell, title, old, new = GROWING[name]
    note = Note(kernel, cell)
    assert (note.code, note.commands) == ("results-gathered", [new])
    assert title in note.text
    note.release()
    kernel.run(note.changed(cell, old))


def test_lists_from_an_earlier_cell_are_emptied_and_each_is_changed(kernel):
    kernel.run("outputs, inputs = [], collections.deque()")
    cell = f"{NO_GRAD}outputs.append(model(x))\n    inputs.append(batch(20))"
    note = Note(kernel, cell)
    assert "outputs and inputs keep growing" in note.text
    note.release()
    kernel.run(note.changed(cell, "outputs.append(model(x))", "inputs.append(batch(20))"))


def test_items_that_are_not_tensors_get_words_and_no_line(kernel):
    note = Note(kernel, f"pairs = []\n{NO_GRAD}pairs.append((n, model(x)))")
    assert (note.code, note.commands) == ("results-gathered", [])
    assert "`tensor.detach().cpu()` for each tensor" in note.fix
    note.release()
    kernel.run(f"{NO_GRAD}pairs.append((n, model(x)[:1].detach().cpu()))")


@pytest.mark.follows("results-gathered")
def test_a_join_after_the_loop_is_done_in_ram_without_running_the_loop_again(kernel):
    note = Note(kernel, "with torch.no_grad(): parts = [model(x) for n in range(14)]\nwhole = torch.cat(parts)")
    assert note.code == "results-gathered"
    note.run_commands()
    assert kernel.value("[len(whole), whole.is_cuda]") == [14 * 64 * 1024, False]


TRAINER = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
small = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=32, n_head=2))
data = [dict.fromkeys(('input_ids', 'labels'), torch.zeros(64, dtype=torch.long))] * 72
arguments = TrainingArguments('out', per_device_eval_batch_size=4, disable_tqdm=True, report_to=[])
arguments._n_gpu = 1
shapes = []
tuner = Trainer(small, arguments, eval_dataset=data, compute_metrics=lambda p: shapes.append(p.predictions.shape) or {})
"""


@pytest.mark.follows("results-gathered")
def test_the_trainers_logits_are_blamed_and_no_restart_is_needed(kernel):
    kernel.run(TRAINER)
    note = Note(kernel, "tuner.evaluate()")
    assert note.code == "results-gathered"
    assert "The logits that the Trainer gathers take" in note.text
    assert "restart" not in note.text.lower()
    note.release()
    note.run_commands()
    kernel.run("tuner.evaluate()")
    assert kernel.value("shapes") == [[72, 64]]

    kernel.run("tuner.preprocess_logits_for_metrics = None")
    predicting = Note(kernel, "tuner.predict(data)")
    assert f"`{predicting.commands[0]}`" in note.fix
    predicting.release()
    predicting.run_commands()
    kernel.run("tuner.predict(data)")
    assert kernel.value("shapes[-1]") == [72, 64, 50257]


@pytest.mark.parametrize("is_collected", [False, True], ids=["still there", "collected before the note"])
def test_an_earlier_traceback_is_blamed_whenever_python_collects_it(kernel, is_collected):
    first = Note(kernel, "step(500)")
    assert first.code == "gpu-too-small"
    assert "this traceback holds 1.46 GiB" in first.text
    kernel.run("pass")
    if is_collected:
        kernel.run("get_ipython().events.register('post_execute', collect := lambda: gc.collect())")
    note = Note(kernel, "step(100)")
    if is_collected:
        kernel.run("get_ipython().events.unregister('post_execute', collect)")
    assert note.code == "hidden-holders"
    assert "1.46 GiB was still held by an earlier traceback" in note.text
    note.run_commands()
    kernel.run("step(100)")


def test_so_is_the_traceback_of_an_interrupted_cell(kernel):
    kernel.run("def stop():\n    held = batch(1400)\n    raise KeyboardInterrupt\nstop()", ok=False)
    kernel.run("get_ipython().events.register('post_execute', collect := lambda: gc.collect())")
    note = Note(kernel, "step(100)")
    kernel.run("get_ipython().events.unregister('post_execute', collect)")
    assert "1.37 GiB was still held by an earlier traceback" in note.text


def test_during_a_loan_nothing_advises_moving_the_model_by_hand(kernel):
    kernel.run("%gpumem --offload")
    try:
        shown = [display["text/plain"] for display in kernel.run("model(batch(1))", ok=False).displays]
        assert "Run %gpumem --restore" in " ".join(shown[-1].split())
        assert "tensors-on-two-devices" not in "".join(shown)
        assert "model-on-cpu" not in kernel.run("%gpucheck --no-shell").text
    finally:
        kernel.run("%gpumem --restore")


def test_a_traceback_that_went_before_the_failure_is_not_blamed(kernel):
    Note(kernel, "step(500)")
    kernel.run("1 / 0", ok=False)
    assert Note(kernel, "gc.collect()\nstep(500)").code == "gpu-too-small"


@pytest.mark.follows("hidden-holders")
def test_a_discarded_cycle_is_blamed(kernel):
    kernel.run("cycle = [batch(1300)]; cycle.append(cycle); del cycle")
    note = Note(kernel, "step(100)")
    assert "1.27 GiB was still held by discarded objects" in note.text
    note.run_commands()
    kernel.run("step(100)")


def test_a_cached_output_is_blamed(kernel):
    kernel.run("%config InteractiveShell.ast_node_interactivity = 'last_expr'")
    number = kernel.run("iter([batch(1300)])")
    kernel.run("%config InteractiveShell.ast_node_interactivity = 'none'")
    note = Note(kernel, "step(100)")
    assert f"held by Out[{number.reply['execution_count']}]" in note.text
    note.run_commands()
    kernel.run("step(100)")


def test_validation_beside_training_needs_no_graph(kernel):
    cell = "for epoch in range(2):\n  loss = model(x).sum()\n  loss.backward()\n"
    cell += "  {}\n    for n in range(3): loss = model(large).sum()"
    kernel.run("large = batch(300)")
    note = Note(kernel, cell.format("if True:"))
    assert note.code == "graph-not-needed"
    note.release()
    kernel.run(cell.format(note.commands[0]))


TRAIN = "out = model(batch({}))\nloss = out.sum()\n(loss + out.exp().sum()).backward()"


@pytest.mark.follows("result-kept")
def test_a_variable_that_keeps_a_failed_step_is_named_by_the_note_the_report_and_free(kernel):
    first = Note(kernel, TRAIN.format(350))
    assert first.code == "gpu-too-small"
    assert "before a retry run `del out, loss` and `%gpumem --free`" in first.text
    freed = kernel.run("%gpumem --free").text
    assert "out and loss keep 1.4 GiB of autograd graph on GPU 0." in freed.partition("[result-kept]")[0]
    assert "del out, loss" in freed
    (finding,) = kernel.json("%gpumem")["findings"]
    note = Note(kernel, TRAIN.format(100))
    assert (note.code, note.commands) == ("result-kept", ["del out, loss", "%gpumem --free"])
    assert finding["fix"]["commands"] == note.commands
    note.run_commands()
    assert kernel.json("%gpumem")["findings"] == []
    kernel.run(TRAIN.format(100))


@pytest.mark.follows("result-kept")
@pytest.mark.parametrize(
    ("earlier", "cell", "deleted"),
    [
        ("out = model(batch(330))", "step(100)", "out"),
        ("model.last = model(batch(330))", "step(100)", "model.last"),
        ("run = {'model': model, 'out': model(batch(330))}", "step(100)", "run['out']"),
        ("out = model(batch(330)); mean = out.mean(); twice = 2 * mean", "step(100)", "out, mean, twice"),
        ("table = batch(1000)", "table = batch(1000)", "table"),
        (
            "big = nn.Embedding(2**20, 256, device='cuda'); tool = torch.optim.SGD(big.parameters())",
            "big = nn.Embedding(2**20, 256, device='cuda')\ntool = torch.optim.SGD(big.parameters())",
            "big, tool",
        ),
    ],
    ids=["a variable", "an attribute", "an entry", "three names", "the old value", "the old model"],
)
def test_what_an_earlier_cell_left_is_deleted(kernel, earlier, cell, deleted):
    kernel.run(earlier)
    note = Note(kernel, cell)
    assert (note.code, note.commands[0]) == ("result-kept", f"del {deleted}")
    note.run_commands()
    kernel.run(cell)


@pytest.mark.parametrize("ending", ["", "\ntrain()"], ids=["in a cell", "in a function"])
def test_the_last_steps_output_is_deleted_inside_the_loop(kernel, ending):
    start = "def train():" if ending else "if True:"
    cell = f"{start}\n  for n in range(3):\n    out = model.head(x[:2**14]).repeat(55, 1)\n"
    cell += "    loss = out.sum()\n    loss.backward()"
    note = Note(kernel, cell + ending)
    assert note.code == "result-kept"
    note.release() if ending else note.run_commands()
    line = re.search(r"`(del [^`]+)` (?:as )?the last line of the loop", note.fix)[1]
    kernel.run(f"{cell}\n    {line}{ending}")


@pytest.mark.follows("graph-not-needed")
@pytest.mark.parametrize(
    ("before", "cell"),
    [("model.eval()", "out = model(large)"), ("large = batch(250)", "for n in range(3): out = model(large)")],
    ids=["in evaluation mode", "in a loop"],
)
def test_inference_that_records_a_graph(kernel, before, cell):
    kernel.run(f"model.body.extend(nn.Sequential(nn.Linear(256, 256), nn.ReLU()).cuda()); large = batch(380)\n{before}")
    note = Note(kernel, cell)
    assert note.code == "graph-not-needed"
    note.release()
    kernel.run(f"{note.commands[0]}\n    {cell}")


CELL = "class Cell(nn.Module):\n  def forward(self, h):\n    states = []\n    for n in range(40):\n"
NO_LEAK = {
    "a large batch": ("", "for n in range(3): step(500)"),
    "a data set": (
        "data = []\nfor n in range(22): data.append(batch(64))",
        "for inputs in data: model(inputs).sum().backward()",
    ),
    "a data set from the same cell": (
        "",
        "for fold in range(2):\n  data = []\n  for n in range(22): data.append(batch(64))\n"
        "  for inputs in data: model(inputs).sum().backward()",
    ),
    "a list of parameters": (
        "weights = []\nfor n in range(16): weights.append(batch(64).requires_grad_())",
        "for n in range(3): sum(weight.sum() for weight in weights).backward()",
    ),
    "an optimizer": (
        "big = nn.Sequential(*(nn.Linear(4096, 4096, device='cuda') for n in range(8)))",
        "optimizer = torch.optim.Adam(big.parameters())\nfor n in range(3):\n"
        "  big(torch.empty(1, 4096, device='cuda')).sum().backward()\n  optimizer.step()",
    ),
    "losses for one backward pass": ("", f"total = 0\n{LOOP}total += model(x).sum()\n(total / 40).backward()"),
    "losses that a function returns for one": (
        f"def all_losses():\n  found = []\n  {LOOP}found.append(model(x).sum())\n  return torch.stack(found)",
        "all_losses().mean().backward()",
    ),
    "losses that a function takes to one": (
        "def learn(total):\n  total.backward()",
        f"total = 0\n{LOOP}total += model(x).sum()\nlearn(total)",
    ),
    "losses that a function fetches for one": (
        "model.saved = []\ndef learn():\n  loss = sum(model.saved)\n  loss.backward()",
        f"for episode in range(2):\n  {LOOP}model.saved.append(model(x).sum())\n  learn()",
    ),
    "losses from a comprehension for one": ("", "loss = sum([model(x).sum() for n in range(40)])\nloss.backward()"),
    "a recurrent layer": (
        f"{CELL}      h = model.head(h).tanh()\n      states.append(h)\n    return states",
        "Cell()(x)[-1].sum().backward()",
    ),
    "a hook in the first step": (
        "seen = []\nfor layer in model.body[1::2]: layer.register_forward_hook(lambda *given: seen.append(given[2]))",
        "for n in range(3): step(500)",
    ),
    "a graph that this cell goes on with": ("out = model(batch(350))", "out.exp().sum().backward()"),
    "training in evaluation mode": ("model.eval()", "step(500)"),
    "a forward pass that the next cell may train on": ("", "out = model(batch(500))"),
}


@pytest.mark.parametrize("name", NO_LEAK)
def test_work_that_is_simply_large_is_no_leak(kernel, name):
    earlier, cell = NO_LEAK[name]
    kernel.run(earlier)
    assert Note(kernel, cell).code == "gpu-too-small"


def test_a_meter_in_the_users_module_is_found(kernel, runtime_lab):  # noqa: F811
    source = "class Meter:\n    sum = 0\n    def update(self, value):\n        self.sum += value * 2\n"
    (runtime_lab.work / "meters.py").write_text(source)
    note = Note(kernel, f"from meters import Meter\nmeter = Meter()\n{LOOP}meter.update(model(x).sum())")
    assert "line 4 of meters.py" in note.fix
    note.release()
    kernel.run(note.changed(source, "self.sum += value * 2"))
    kernel.run(f"meter = Meter()\n{LOOP}meter.update(model(x).sum())")


def test_a_pruned_weight_is_not_a_kept_output(kernel):
    kernel.run(
        "from torch.nn.utils import prune\nwide = prune.identity(nn.Linear(8192, 8192, device='cuda'), 'weight')"
    )
    assert kernel.json("%gpumem")["findings"] == []


def test_the_note_shows_what_the_frames_hold_and_keeps_none_of_it(kernel):
    kernel.run("tiny = torch.zeros(1, device='cuda')")
    before = kernel.value("torch.cuda.memory_allocated()")
    note = Note(kernel, "step(500)")
    for words in ("activations 1000 MiB", "inputs in step (500 MiB)", "hidden = self.body(inputs)", "body[3] (ReLU)"):
        assert words in note.text
    assert "tiny" not in note.text
    report = kernel.run("%gpumem").text
    assert "inputs in step: float32 [512000, 256]" in report
    assert "…" not in report
    kernel.run("%gpumem --free")
    assert kernel.value("torch.cuda.memory_allocated()") - before < 2**26  # cuBLAS may have taken its workspace


@pytest.mark.parametrize(("called", "name"), [("model", "inputs in forward"), ("model.body", "input in forward")])
def test_an_argument_is_named_where_it_is_used_and_not_by_a_wrapper(kernel, called, name):
    note = Note(kernel, f"{called}(batch(700)).sum().backward()")
    assert f"{name} (700 MiB)" in note.text
    assert "_call_impl" not in note.text


def test_other_cures_stand_next_to_the_fix(kernel):
    kernel.run(peak_cases.SET_UP)
    peak_cases.build(kernel, "Transformer()")
    note = Note(kernel, "%%gpumem\ntrain(model, optimizer, (64, 500, 128))")
    assert "Fused attention would save" in note.fix
    last_rows = note.text.partition("another way")[2].partition("Fix: ")[0]
    assert "before a retry" not in last_rows
    for cure in ("Gradient accumulation", "Checkpointing"):
        assert f"{cure} would save about" in last_rows


def test_a_recorded_peak_gives_the_lines(kernel):
    kernel.run("step(1)")  # or cuBLAS's workspace would be charged to the same line
    note = Note(kernel, "%%gpumem\nstep(500)")
    assert re.search(r"lines 1000 MiB from cell In\[\d+\], line \d+, in forward", note.text)


def test_an_error_that_was_raised_again_keeps_its_frames(kernel):
    cell = f"losses = []\ntry:\n  {LOOP}losses.append(model(x).sum())\n"
    cell += "except RuntimeError as error: raise ValueError from error"
    assert Note(kernel, cell).code == "results-gathered"


def test_one_request_larger_than_the_gpu(kernel):
    assert "One request, for 256.00 GiB, is larger than the whole GPU" in Note(kernel, "x[:, None] + x[:4096]").text


def test_outputs_in_ram_are_not_blamed_for_the_gpu(kernel):
    kernel.run("_ = Out[1] = batch(700, 'cpu'); del _")
    assert Note(kernel, "step(500)").code == "gpu-too-small"


def test_the_advice_for_activations_ends_the_error(kernel):
    note = Note(kernel, "step(400)")
    assert note.code == "gpu-too-small"
    assert "Halve the batch" in note.fix
    kernel.run(re.search("which `(.+?)` releases", note.text)[1])
    kernel.run("step(200); step(200)")


def test_a_data_set_that_fills_the_gpu_is_named(kernel):
    kernel.run("images = batch(1500)")
    note = Note(kernel, "step(64)")
    assert "Most of the memory is in images (1.5 GiB)" in note.fix
    kernel.run("images = batch(1500, 'cpu')\n%gpumem --free")
    kernel.run("step(64)")


def test_the_figures_are_those_of_the_gpu_that_ran_out(kernel):
    note = Note(kernel, "there = batch(500, 'cuda:1'); batch(400, 'cuda:1')")
    assert "1.00 GiB in all" in note.text
    assert "variables there (500 MiB)" in note.text


@pytest.mark.parametrize("driver", [{}, {"pid_offset": 10**6}, {"no_sizes": 1}, {"unlisted": 1}], ids=str)
def test_another_process_is_blamed_and_ending_it_ends_the_error(kernel, machine, driver):
    machine.set(**driver)
    with machine.hold(1500) as other:
        note = Note(kernel, "step(100)")
    machine.set()
    assert note.code == "other-process"
    assert driver or f"({other.pid})" in note.fix
    kernel.run("%gpumem --free")
    kernel.run("step(100)")


def test_no_room_for_a_context(runtime_lab):  # noqa: F811
    machine = Machine(runtime_lab, 4096)
    kernel = machine.kernel()
    with machine.hold() as other:
        listed = kernel.run("import torch; torch.ones(1, device='cuda')", ok=False).text
        machine.set(unlisted=1)
        unlisted = kernel.run("torch.ones(1, device='cuda')", ok=False).text
    assert f"({other.pid}). [other-process]" in listed
    assert "[other-process]" in unlisted


@pytest.mark.parametrize("driver", [{"used_mib": 100}, {"pid_offset": 10**6}], ids=["a desktop", "a container"])
def test_a_kernel_that_is_nearly_alone_is_not_crowded(kernel, machine, driver):
    machine.set(**driver)
    note = Note(kernel, "step(500)")
    machine.set()
    assert note.code == "gpu-too-small"


def test_a_memory_fraction_is_blamed_only_if_the_gpu_has_room(kernel):
    kernel.run("torch.cuda.set_per_process_memory_fraction(0.25)")
    limited = Note(kernel, "step(150)")
    kernel.run("%gpumem --free")
    too_large = Note(kernel, "batch(1900)")
    leaking = Note(kernel, f"losses = []\n{LOOP}losses.append(model(x).sum())")
    leaking.release()
    kernel.run("torch.cuda.set_per_process_memory_fraction(1.0)")
    assert [limited.code, too_large.code, leaking.code] == ["allocator-limit", "gpu-too-small", "results-gathered"]
    assert "limited to 0.50 GiB" in limited.text
    kernel.run("step(150)")


# Each block of 400 MiB is freed, and a tensor of 16 MiB then takes its start. The rest can't go back to the driver.
SCATTER = """
def scatter():
    blocks, small = [batch(400) for n in range(4)], []
    while blocks:
        blocks.pop()
        small += [batch(16), batch(384)]
    return small[::2]
"""


@pytest.mark.parametrize(
    ("fraction", "cell", "code"),
    [
        (1.0, "batch(1700)", "gpu-too-small"),
        (0.83, "batch(800)", "fragmentation"),
    ],
    ids=["too few pieces", "within a limit"],
)
def test_unused_pieces_are_blamed_only_if_they_would_be_enough(kernel, fraction, cell, code):
    kernel.run(f"{SCATTER}small = scatter()\ntorch.cuda.set_per_process_memory_fraction({fraction})")
    note = Note(kernel, cell)
    kernel.run("torch.cuda.set_per_process_memory_fraction(1.0)")
    assert note.code == code


@pytest.mark.follows("fragmentation")
@pytest.mark.parametrize("is_pinned_by_variables", [False, True], ids=["in the cell", "from an earlier cell"])
def test_fragmentation_is_ended_without_a_restart(kernel, is_pinned_by_variables):
    kernel.run("torch._C._accelerator_setAllocatorSettings('garbage_collection_threshold:0.9')" + SCATTER)
    kernel.run("small = scatter()" if is_pinned_by_variables else "def run(): small = scatter(); batch(800)")
    cell = "large = batch(800)" if is_pinned_by_variables else "run()"
    note = Note(kernel, cell)
    assert note.code == "fragmentation"
    assert "'garbage_collection_threshold:0.9,expandable_segments:True'" in note.commands[0]
    assert ("%gpumem --offload" in note.commands) == is_pinned_by_variables
    kernel.run("%gpumem --free")
    Note(kernel, cell)  # so `--free` alone is not enough
    try:
        note.run_commands()
        kernel.run(cell)
    finally:
        kernel.run("torch._C._accelerator_setAllocatorSettings('expandable_segments:False')")


def test_a_step_that_nearly_fits_is_not_promised_that_it_will(kernel):
    kernel.run("block = batch(800); del block; small = batch(16)")
    note = Note(kernel, "step(400)")
    assert note.code == "gpu-too-small"
    assert "if it nearly fits" in note.text
