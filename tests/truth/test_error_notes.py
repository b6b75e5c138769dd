"""The notes under everyday errors, each on the error that real PyTorch raises on the runtime stand-in."""

import re

import pytest

from tests.support.lab import codes
from tests.support.runtime import runtime_lab  # noqa: F401 - a fixture

INSTALLS = "torch"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]

IMPORTS = """
import collections, gc, io, numpy as np, sys, torch, weakref
import torch.nn.functional as F
from torch import nn
torch.backends.cudnn.enabled = False
"""
DATA = """
x, on_cpu = torch.ones(2, 4, device="cuda"), torch.ones(2, 4)
labels, images = torch.zeros(2, dtype=torch.long), torch.ones(1, 3, 8, 8)
"""
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 4)
        {}
    def forward(self, h):
        h = self.body(h)
        return {}
"""


@pytest.fixture(scope="module")
def start(runtime_lab):  # noqa: F811
    def start(**variables):
        kernel = runtime_lab.kernel("torch", **variables)
        # Printing a tensor takes sizes from the GPU's results, and on the stand-in those are arbitrary.
        kernel.run("%load_ext ipygpu\n%config InteractiveShell.ast_node_interactivity = 'none'")
        return kernel

    return start


@pytest.fixture(scope="module")
def shared(start):
    return start()


@pytest.fixture
def kernel(shared):
    shared.run("%reset -f")
    shared.run(IMPORTS + DATA)
    return shared


def command_in(cell):
    """The last line of a note whose fix ends with a colon."""
    return cell.displays[-1]["text/plain"].splitlines()[-1].strip()


def follow(cell, line):
    """The failing line, changed as the note says."""
    if replaced := re.search(r"replace `(.+?)` with:", cell.text):
        assert replaced[1] in line
        return re.sub(rf"(?<![\w.]){re.escape(replaced[1])}(?!\w)", command_in(cell), line, count=1)
    return f"{command_in(cell)}\n{line}"


# The cell that prepares, the line that fails, and the note's first sentence.
# fmt: off
FOLLOWED = {
    "linear": ("net = nn.Linear(4, 2)", "net(x)", "`net` is on the CPU and `x` is on cuda:0."),
    "input": ("net = nn.Linear(4, 2).cuda()", "net(on_cpu)", "`on_cpu` is on the CPU and `net` is on cuda:0."),
    "scaled input": ("net = nn.Linear(4, 2).cuda()", "net(on_cpu.float() / 255)", "`on_cpu` is on the CPU and `net`"),
    "made on the line": ("net = nn.Linear(4, 2).cuda()", "net(torch.ones(4))", "`torch.ones(4)` is on the CPU and"),
    "after a layer": ("net = nn.Sequential(nn.ReLU(), nn.Linear(4, 2)).cuda()", "net(on_cpu)", "`on_cpu` is on the"),
    "convolution": ("net = nn.Conv2d(3, 2, 1).cuda()", "net(images)", "`images` is on the CPU and `net` is on cuda:0."),
    "embedding": ("table = nn.Embedding(4, 2).cuda()", "table(labels)", "`labels` is on the CPU and `table` is on"),
    "norm": ("norm = nn.BatchNorm1d(4)", "norm(x)", "`norm` is on the CPU and `x` is on cuda:0."),
    "recurrent": ("rnn = nn.RNN(4, 2)", "rnn(x)", "`rnn` is on the CPU and `x` is on cuda:0."),
    "loss": ("loss = nn.CrossEntropyLoss()", "loss(x.relu(), labels)", "`labels` is on the CPU and `x.relu()` is on"),
    "class weights": ("loss = nn.NLLLoss(torch.ones(4)); y = labels.cuda()", "loss(x, y)", "`loss` is on the CPU and"),
    "broadcast": ("", "F.mse_loss(x, on_cpu)", "`on_cpu` is on the CPU and `x` is on cuda:0."),
    "cat": ("", "torch.cat([x, on_cpu], dim=-1)", "`on_cpu` is on the CPU and `x` is on cuda:0."),
    "mask": ("mask = on_cpu > 0", "x.masked_fill(mask, 1)", "`mask` is on the CPU and `x` is on cuda:0."),
    "in place": ("", "on_cpu += x", "`on_cpu` is on the CPU and `x` is on cuda:0."),
    "expression": ("", "x + torch.ones(4)", "`torch.ones(4)` is on the CPU and `x` is on cuda:0."),
    "beside a number": ("n = torch.tensor(2.0)", "torch.where(x > 0, n, on_cpu)", "`on_cpu` is on the CPU and"),
    "second on the line": ("other = on_cpu + 1", "x.clone().copy_(other) @ on_cpu.T", "`on_cpu` is on the CPU and"),
    "several lines": ("", "(x\n  .relu()\n  .add(on_cpu))", "`on_cpu` is on the CPU and `x.relu()` is on cuda:0."),
    "index": ("rows = labels.cuda()", "on_cpu[rows]", "`on_cpu` is on the CPU and `rows` is on cuda:0."),
    "index of two GPUs": ("rows = labels.cuda(1)", "x[rows]", "`x` is on cuda:0 and `rows` is on cuda:1."),
    "two GPUs": ("net = nn.Linear(4, 2).cuda(1)", "net(x)", "`x` is on cuda:0 and `net` is on cuda:1."),
    "new head": (NET.format("", "self.head(h)") + "net = Net().cuda(); net.head = nn.Linear(4, 2)", "net(x)",
        "`net.head` is on the CPU and `h` (in `forward`) is on cuda:0."),
    "new bias": ("net = nn.Linear(4, 2).cuda(); net.bias = nn.Parameter(torch.ones(2))", "net(x)", "`net.bias` is on"),
    "attention": ("net = nn.TransformerEncoderLayer(4, 2)", "net(x)", "`net` is on the CPU and `x` is on cuda:0."),
    "comprehension": ("net = nn.Linear(4, 2).cuda()", "[net(row) for row in on_cpu]", "`row` is on the CPU and `net`"),
    "in a function": ("def step(model, data): return model(data)\nnet = nn.Linear(4, 2)", "step(net, x)",
        "`net` is on the CPU and `x` is on cuda:0."),
    "global in a function": ("def step(): return net(x)\nnet = nn.Linear(4, 2)", "step()", "`net` is on the CPU and"),
    "in an object": ("class Trainer:\n  def fit(self): self.model(x)\nt = Trainer(); t.model = nn.Linear(4, 2)",
        "t.fit()", "`t.model` is on the CPU and `x` is on cuda:0."),
    "dictionary": ("net = nn.Linear(4, 2).cuda(); batch = {'x': on_cpu, 'y': labels}", "net(batch['x'])",
        "`batch['x']` is on the CPU and `net` is on cuda:0."),
    "keywords": ("net = nn.Linear(4, 2).cuda(); batch = {'input': on_cpu}", "net(**batch)", "`batch['input']` is on"),
    "tuple": ("pair = collections.namedtuple('Pair', 'a b')(x, on_cpu)", "pair.a * pair.b", "`pair.b` is on the CPU"),
    "optimizer": ("net = nn.Linear(4, 2); adam = torch.optim.Adam(net.parameters())\n"
        "net(on_cpu).sum().backward(); adam.step(); net.cuda()", "adam.step()",
        "The state of `adam` is on the CPU and its weights are on cuda:0."),
    "numpy": ("", "x.numpy()", "`x` is on cuda:0, and NumPy can read only the CPU's memory."),
    "array": ("", "np.asarray(x)", "`x` is on cuda:0, and NumPy"),
    "output": ("net = nn.Linear(4, 2).cuda()", "net(x).numpy()", "`net(x)` is on cuda:0, and NumPy"),
    "weight": ("net = nn.Linear(4, 2).cuda()", "net.weight.data.numpy()", "`net.weight` is on cuda:0, and NumPy"),
    "losses": ("losses = [x.sum(), x.sum()]", "np.mean(losses)", "A tensor in `losses` is on cuda:0, and NumPy"),
    "half model": ("net = nn.Linear(4, 2).cuda().half()", "net(x)", "`x` is float32 and `net` is float16."),
    "half input": ("net = nn.Conv2d(3, 2, 1).cuda(); h = images.cuda().half()", "net(h)", "`h` is float16 and `net`"),
    "half recurrent": ("rnn = nn.RNN(4, 2).cuda().half()", "rnn(x)", "`x` is float32 and `rnn` is float16."),
    "bfloat16": ("w = x.bfloat16()", "x @ w.T", "`w` is bfloat16 and `x` is float32."),
    "float layer": ("net = nn.Sequential(nn.Linear(4, 4).half(), nn.Linear(4, 2)).cuda(); h = x.half()", "net(h)",
        "`net[1]` is float32 and another tensor is float16."),
}
# The same, for advice in words, and then the cell that follows it.
IN_WORDS = {
    "plain tensor": (NET.format("self.w = torch.ones(4)", "h * self.w") + "net = Net().cuda()", "net(x)",
        ["`net.w` is on the CPU and `h` (in `forward`) is on cuda:0.", "In `Net.__init__`", "register_buffer('w',"],
        NET.format("self.register_buffer('w', torch.ones(4))", "h * self.w") + "net = Net().cuda()"),
    "plain list": (NET.format("self.more = [nn.Linear(4, 4)]", "self.more[-1](h)") + "net = Net().cuda()", "net(x)",
        ["`net.more` is on the CPU", "a plain list", "`nn.ModuleList(...)`"],
        NET.format("self.more = nn.ModuleList([nn.Linear(4, 4)])", "self.more[-1](h)") + "net = Net().cuda()"),
    "made in forward": (NET.format("", "h + torch.ones(4)") + "net = Net().cuda()", "net(x)",
        ["`torch.ones(4)` is on the CPU and `h` (in `forward`)", "torch.ones(4).to('cuda:0')"],
        NET.format("", "h + torch.ones(4).to('cuda:0')") + "net = Net().cuda()"),
    "trained tensor": ("w = torch.ones(4, requires_grad=True)", "x @ w", ["`w` is trained, so set its `device=`"],
        "w = torch.ones(4, requires_grad=True, device='cuda')"),
    "no names": ("make = lambda: on_cpu + 1", "x.relu() + make()",
        ["One tensor is on the CPU and another tensor is on cuda:0."], "make = lambda: (on_cpu + 1).to('cuda:0')"),
    "hidden state": ("rnn = nn.LSTM(4, 2).cuda(); state = lambda: (torch.ones(1, 2),) * 2", "rnn(x, state())",
        ["One tensor is on the CPU and"], "state = lambda: (torch.ones(1, 2).cuda(),) * 2"),
    "list made on the line": ("make = lambda: [x + 1]", "np.array(make())", ["The tensor is on cuda:0"],
        "make = lambda: [(x + 1).detach().cpu()]"),
    "unpacked": ("make = lambda: [on_cpu]", "torch.cat([x, *make()])", ["One tensor is on the CPU and `x` is on"],
        "make = lambda: [on_cpu.to('cuda:0')]"),
    "device": ("device = torch.device('cuda:3')", "nn.Linear(4, 2).to(device)",
        ["`device` asks for cuda:3, but this kernel sees only 2 GPUs.", "from 0 to 1"], "device = 'cuda:1'"),
    "number": ("gpu = 2", "torch.cuda.get_device_name(gpu)", ["`gpu` asks for cuda:2"], "gpu = 1"),
    "computed": ("rank = 5", "torch.ones(1, device=f'cuda:{rank}')", ["a GPU that does not exist"], "rank = 1"),
}
NO_NOTE = [
    "nn.Linear(4, 2)(on_cpu.double())",
    "nn.Linear(4, 2).half()(on_cpu)",
    "nn.Linear(5, 2).cuda()(x)",
    "F.cross_entropy(x, labels.cuda().int())",
    "torch.ones(4, device='meta') + x",
    "nn.Linear(4, 2)(on_cpu).numpy()",
    "assert False, 'Invalid device id'",
    "raise ValueError('these must be on the same device')",
]
# fmt: on


@pytest.mark.follows("tensors-on-two-devices", "gpu-tensor-to-numpy", "precision-mismatch")
@pytest.mark.parametrize("case", FOLLOWED)
def test_the_line_that_a_note_prints_ends_the_error(kernel, case):
    before, line, sentence = FOLLOWED[case]
    kernel.run(before)
    cell = kernel.run(line, ok=False)
    assert sentence in cell.text
    kernel.run(follow(cell, line))


@pytest.mark.parametrize("case", IN_WORDS)
def test_advice_in_words_ends_the_error(kernel, case):
    before, line, phrases, mended = IN_WORDS[case]
    kernel.run(before)
    text = kernel.run(line, ok=False).text
    assert [phrase for phrase in phrases if phrase not in text] == [], text
    kernel.run(f"{mended}\n{line}")


def test_cudnns_wording_for_a_convolution(kernel):
    kernel.run("torch.backends.cudnn.enabled = True; net = nn.Conv2d(3, 2, 1, bias=False); batch = images.cuda(1)")
    cell = kernel.run("net(batch)", ok=False)
    assert "Input type (torch.cuda.FloatTensor)" in cell.reply["evalue"]
    assert "`net` is on the CPU and `batch` is on cuda:1." in cell.text
    assert "`batch` is float32 and `net` is float16." in kernel.run("net.cuda(1).half(); net(batch)", ok=False).text


@pytest.mark.follows("no-such-gpu")
def test_a_checkpoint_from_a_machine_with_more_gpus(kernel):
    kernel.run("""
file = io.BytesIO()
torch.save(x, file, _use_new_zipfile_serialization=False)
saved = file.getvalue().replace(b"cuda:0", b"cuda:5")""")
    cell = kernel.run("torch.load(io.BytesIO(saved))", ok=False)
    assert "on cuda:5, but this kernel sees only 2 GPUs" in cell.text
    kernel.run(f"torch.load(io.BytesIO(saved), {command_in(cell)})")


@pytest.mark.parametrize("line", NO_NOTE)
def test_a_near_miss_gets_no_note(kernel, line):
    assert kernel.run(line, ok=False).displays == []


def test_an_argument_that_took_no_part_is_not_named(kernel):
    kernel.run("def step(unused, data): return data + torch.ones(4).relu()")
    assert "on_cpu" not in kernel.run("step(on_cpu, x)", ok=False).text


def test_none_of_the_users_code_is_run(kernel):
    kernel.run("""
import traceback
ran = []
def recorder(name, then):
    def record(*arguments, **keywords):
        if any("ipygpu" in frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)):
            ran.append(name)
        return then(*arguments, **keywords)
    return record

def spy(base, **members):
    for name in "__getattribute__ __getattr__ __getitem__ __iter__ __len__ __repr__ __eq__ __hash__ items".split():
        if hasattr(base, name):
            members.setdefault(name, recorder(name, getattr(base, name)))
    meta = type("Meta", (type(base),), {name: recorder(name, getattr(type, name)) for name in ("__eq__", "__hash__")})
    return meta("Spy", (base,), members)

function = classmethod(recorder("__torch_function__", torch.Tensor.__torch_function__.__func__))
device = property(recorder("device", lambda self: torch.device("cuda:7")))
sly = on_cpu.as_subclass(spy(torch.Tensor, __torch_function__=function, device=device))
box = spy(object, w=property(recorder("w", lambda self: on_cpu)))()
batch, rows, net = spy(dict)(x=on_cpu), spy(list)([on_cpu]), spy(nn.Linear)(4, 2)
class Shadowed:
    w = property(recorder("w", lambda self: on_cpu))
shadowed = Shadowed(); vars(shadowed)["w"] = x
""")
    for line, sentence in {
        "x + sly": "`sly` is on the CPU",
        "x + box.w": "`box.w` is on the CPU",
        "x + shadowed.w": "`shadowed.w` is on the CPU",
        "x + batch['x']": "`batch['x']` is on the CPU",
        "x + rows[0]": "`rows[0]` is on the CPU",
        "net(x)": "`net` is on the CPU",
    }.items():
        assert sentence in kernel.run(line, ok=False).text
    assert "model-on-cpu" in codes(kernel.json("%gpucheck"))
    assert kernel.value("ran") == []


def test_a_note_keeps_no_tensor_alive(kernel):
    kernel.run("gc.disable()\ndef step():\n  global kept\n  h = x + 1; kept = weakref.ref(h); h + on_cpu")
    kernel.run("""
from ipygpu.doctor import error_notes
try: step()
except RuntimeError as error: page = error_notes.explain(error)""")
    assert kernel.value("[page.findings[0].code, kept() is None, gc.enable()]") == [
        "tensors-on-two-devices",
        True,
        None,
    ]


@pytest.mark.follows("model-on-cpu")
def test_the_check_names_a_model_that_was_left_on_the_cpu(kernel):
    kernel.run("""
import accelerate
net = nn.Sequential(nn.Linear(4, 2)); alias, layer = net, net[0]
moved, empty, loss = nn.Linear(4, 2).cuda(), nn.Linear(4, 2, device="meta"), nn.NLLLoss(torch.ones(4))
split = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2).cuda())
offloaded, _hook = accelerate.cpu_offload_with_hook(nn.Linear(4, 2), "cuda:0")""")
    report = kernel.json("%gpucheck")
    (finding,) = [finding for finding in report["findings"] if finding["code"] == "model-on-cpu"]
    assert finding["title"] == "The model `net` is on the CPU, although a GPU is ready."
    assert finding["severity"] == "info"
    kernel.run("\n".join(finding["fix"]["commands"]))
    assert "model-on-cpu" not in codes(kernel.json("%gpucheck"))


def test_a_data_loader_whose_workers_use_the_gpu(kernel):
    for loader in (
        "DataLoader(x, num_workers=1)",
        "DataLoader([1], num_workers=1, collate_fn=lambda _: on_cpu.cuda())",
    ):
        text = kernel.run(f"list(torch.utils.data.{loader})", ok=False).text
        assert "started CUDA before the DataLoader forked its workers" in text
        kernel.run(f"list(torch.utils.data.{loader.replace('num_workers=1', 'num_workers=0')})")


WORKERS = """
import multiprocessing, tempfile, torch
from accelerate import notebook_launcher
def train(*_):
    torch.cuda.is_available()
    torch.ones(1).cuda()
def launch():  # the workers meet through a file, so that no port is opened
    meeting = dict(rdzv_backend="c10d", rdzv_endpoint=tempfile.mktemp(), rdzv_conf={"store_type": "file"})
    notebook_launcher(train, num_processes=2, **meeting)
def pool():
    # Not `with`, which sends SIGTERM. A worker inherits the launcher's handler for that, and can then miss it and hang.
    workers = multiprocessing.get_context("fork").Pool(1)
    try:
        workers.map(train, [1])
    finally:
        workers.close()
        workers.join()
"""


def test_asking_for_cuda_before_a_fork(start):
    kernel = start(TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1)
    kernel.run(WORKERS)
    kernel.run("pool(); launch()")  # as the note advises: only the workers use CUDA
    number = kernel.run("torch.cuda.is_available()").reply["execution_count"]
    kernel.run("pass")
    assert f"Cell {number} started CUDA before this kernel forked" in kernel.run("pool()", ok=False).text
    assert f"Cell {number} started CUDA before `notebook_launcher` forked" in kernel.run("launch()", ok=False).text
    assert kernel.value("['ipygpu.doctor.checking' in __import__('sys').modules, torch.cuda.is_initialized()]") == [
        False,
        False,
    ]
    kernel.stop()


@pytest.mark.follows("device-side-assert", "illegal-memory-access")
@pytest.mark.parametrize(
    ("key", "code"), [("assert_in", "device-side-assert"), ("illegal_access_in", "illegal-memory-access")]
)
def test_blocking_launches_show_the_line_at_fault(start, key, code):
    def failing_function():
        kernel.run(IMPORTS + DATA + "def cause(): return F.nll_loss(x, labels.cuda())\ndef later(loss): loss.item()")
        cell = kernel.run("later(cause())", ok=False)
        return cell, kernel.value("sys.last_traceback.tb_next.tb_next.tb_frame.f_code.co_name")

    kernel = start(STANDIN=f"{key}=nll_loss")
    cell, function = failing_function()
    assert function == "later"
    assert all(words in cell.text for words in (f"[{code}]", "until it restarts", "probably not the one"))
    assert f"[{code}]" in kernel.run("x + 1", ok=False).text

    kernel.restart()
    kernel.run(f"%load_ext ipygpu\n{command_in(cell)}")
    cell, function = failing_function()
    assert function == "cause"
    assert "this traceback shows it" in cell.text
    assert "the first traceback" in kernel.run("x + 1", ok=False).text
    kernel.stop()


def test_a_list_of_gpus_that_names_a_missing_one_is_the_deeper_cause(start):
    kernel = start(CUDA_VISIBLE_DEVICES="1,5")
    cell = kernel.run("import torch; torch.ones(1, device='cuda:1')", ok=False)
    assert "invalid device ordinal" in cell.reply["evalue"]
    assert "[device-not-found]" in cell.text
    kernel.stop()
