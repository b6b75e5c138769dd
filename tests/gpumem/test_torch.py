"""Real PyTorch tensors, on the CPU."""

import json

import pytest

from tests.gpumem.checks import MIB, alive, check_free, holders, sizes

pytestmark = pytest.mark.frameworks
IMPORTS = "import torch, ipygpu; from torch import nn"


def test_sizes_are_exact_and_shared_storage_counts_once(kernel):
    kernel.run("""
head = torch.zeros(1000, 10)[:1]
x = torch.zeros(512, 512)
alias, row, flat = x, x[3], x.view(-1)
halves = {'a': [torch.zeros(100, dtype=torch.float16)], 7: (x.T, torch.zeros(3, dtype=torch.int64))}
wide = torch.zeros(1).expand(1000, 1000)
sparse = torch.eye(100).to_sparse()
planned, empty = torch.zeros(10**6, device='meta'), torch.zeros(0)
array = __import__('numpy').zeros(100, 'float32')
whole, tail = torch.from_numpy(array), torch.from_numpy(array[50:])
""")
    found = holders(kernel)
    expected = {"x": MIB, "head": 40_000, "sparse": 100 * (16 + 4), "whole": 400, "halves": 224, "wide": 4}
    assert [(name, holder["bytes"]) for name, holder in found.items()] == list(expected.items())
    assert found["x"]["shared_with"] == ["alias", "row", "flat", "halves"]
    assert found["head"]["largest"][0]["is_view"]
    assert [(tensor["name"], tensor["shape"], tensor["dtype"]) for tensor in found["halves"]["largest"]] == [
        ("halves['a'][0]", [100], "float16"),
        ("halves[7][1]", [3], "int64"),
    ]
    text = kernel.run("%gpumem").text
    assert "x holds the most: 1 MiB" in text
    assert "float32 [512, 512]" in text
    assert "No NVIDIA driver was found" in text


def test_a_model_has_its_weights_and_gradients_and_the_optimizer_its_state(kernel):
    kernel.run("""
optimizer = scheduler = None  # named before the model, and they reach its weights
model = nn.Sequential(nn.Linear(100, 200, bias=False), nn.Linear(200, 10, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
model(torch.ones(1, 100)).sum().backward()
optimizer.step()
""")
    found, weights = holders(kernel), 4 * (100 * 200 + 200 * 10)
    assert {name: holder["roles"] for name, holder in found.items()} == {
        "model": {"weights": weights, "gradients": weights},
        "optimizer": {"optimizer state": weights},
    }
    assert [tensor["name"] for tensor in found["model"]["largest"][:2]] == ["model[0].weight", "model[0].weight.grad"]
    kernel.run("del model")
    assert holders(kernel)["optimizer"]["roles"] == dict.fromkeys(["weights", "gradients", "optimizer state"], weights)


def test_a_loaded_torchscript_model_is_found(kernel):
    kernel.run("""
torch.jit.script(nn.Sequential(nn.Linear(10, 10, bias=False))).save('scripted.pt')
loaded = torch.jit.load('scripted.pt')
""")
    assert [(tensor["name"], tensor["bytes"]) for tensor in holders(kernel)["loaded"]["largest"]] == [
        ("loaded[0].weight", 400)
    ]


def test_a_kept_loss_holds_its_graph_until_backward(kernel):
    kernel.run("w = torch.ones(2**18, requires_grad=True); losses = [(w * 2).sin().sum() for _ in range(3)]")
    assert holders(kernel)["losses"]["roles"]["autograd graph"] // MIB == 3
    kernel.run("for index in range(3): losses[index].backward()")
    assert sizes(kernel) == {"w": 2 * MIB, "losses": 12}


def test_tensors_are_found_in_every_kind_of_container(kernel):
    kernel.run("""
import collections, dataclasses, functools
new = lambda: torch.zeros(10)
@dataclasses.dataclass(slots=True)
class Slotted: field: object
class Plain:
    def __init__(self): self.inner = {'deep': [new()]}
class Cache: shared = new()
def outer():
    captured = new()
    return lambda: captured
def produce():
    batch = new()
    yield
slotted, plain, closure, generator = Slotted(new()), Plain(), outer(), produce()
next(generator)
pair = collections.namedtuple('Pair', 'left right')(0, new())
queue, bound, late = collections.deque([0, new()]), functools.partial(print, new()), [0] * 5000 + [new()]
""")
    names = {name: holder["largest"][0]["name"] for name, holder in holders(kernel).items()}
    assert names.pop("generator").startswith("generator")
    assert names == {
        "Cache": "Cache.shared",
        "slotted": "slotted.field",
        "plain": "plain.inner['deep'][0]",
        "closure": "closure.captured",
        "pair": "pair.right",
        "queue": "queue[1]",
        "bound": "bound.args[0]",
        "late": "late[5000]",
    }


def test_the_report_runs_no_user_code_and_keeps_nothing(kernel):
    kernel.run("""
calls = []
class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        calls.append(str(function))
        return super().__torch_function__(function, types, args, kwargs)
    shape = grad = device = property(lambda self: calls.append('property'))
class Key:
    def __repr__(self): calls.append('repr')
class Net(nn.Linear):
    def parameters(self): calls.append('parameters')
loud, keyed, net = torch.zeros(10).as_subclass(Loud), {Key(): torch.zeros(5)}, Net(2, 2, bias=False)
with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: calls.append('unpack')):
    hooked = net.weight.sin()
refs = {'loud': weakref.ref(loud), 'hooked': weakref.ref(hooked)}
calls.clear()
report = ipygpu.memory()
del loud, hooked
""")
    assert kernel.value("calls") == []
    assert alive(kernel) == []
    found = kernel.value("{holder.name: [holder.bytes, holder.largest[0].name] for holder in report.holders}")
    assert found == {
        "loud": [40, "loud"],
        "keyed": [20, "keyed[<Key>]"],
        "net": [16, "net.weight"],
        "hooked": [16, "hooked"],
    }
    assert kernel.value("torch.cuda.is_initialized()") is False


def test_free(kernel):
    check_free(kernel, "torch.zeros(2**18)")


def test_free_leaves_what_only_looks_hidden(kernel):
    kernel.run("torch.zeros(3)")
    kernel.run("""
refs = {}
def fail():
    local = torch.zeros(100)
    refs['local'] = weakref.ref(local)
    raise ValueError
for _ in [torch.zeros(50)]: pass
get_ipython().push({'from_start_up': torch.zeros(25)}, interactive=False)
from_start_up
""")
    kernel.run("try: fail()\nexcept ValueError as error: saved = error; raise", ok=False)
    kernel.run("%gpumem --free")
    assert sizes(kernel) == {"saved": 400, "_": 200, "from_start_up": 100}
    assert alive(kernel) == ["local"]
    assert kernel.value("len(_)") == 50
    kernel.run("del from_start_up, _")
    assert sizes(kernel)["user_ns_hidden['from_start_up']"] == 100
    kernel.run("%gpumem --free")
    assert sizes(kernel) == {"saved": 400}


def test_free_claims_only_what_really_went(kernel):
    kernel.run("import json; json.stash = torch.zeros(2**18); json.stash")
    (release,) = kernel.json("%gpumem --free")["freed"]["devices"]
    kernel.run("del json.stash")
    assert release["released"] == 0
    assert "still alive" in release["reason"]


def test_a_million_objects_hide_neither_the_model_nor_the_output(kernel):
    kernel.run("crowd = [[index] for index in range(10**6)]; model = nn.Linear(10, 10, bias=False); torch.zeros(5)")
    report = kernel.json("%gpumem --budget 0.5")
    assert report["unfinished"] == ["crowd"]
    assert [holder["bytes"] for holder in report["holders"]] == [400, 20]


def test_a_cell_names_the_variables_that_it_changed(kernel):
    kernel.run("gone, history = torch.zeros(2**18), []")
    cell = kernel.run("%%gpumem --json\ndel gone\nhistory.append(torch.zeros(2**19))")
    assert [(holder["name"], holder["change"]) for holder in json.loads(cell.stream("stdout"))["holders"]] == [
        ("history", 2 * MIB),
        ("gone", -MIB),
    ]


def test_tracking_says_which_cell_made_a_variable(kernel):
    kernel.run("before = torch.zeros(1)")
    kernel.run("%gpumem --track")
    cell = kernel.run("after = torch.zeros(2)").reply["execution_count"]
    kernel.run("after += 1")
    assert {name: holder["cell"] for name, holder in holders(kernel).items()} == {"after": cell, "before": None}
    kernel.run("%gpumem --no-track")


def test_really_running_out_of_ram_is_not_blamed_on_the_gpu(kernel):
    kernel.run("def step():\n    batch = torch.zeros(2**20)\n    torch.empty(2**46)")
    note = kernel.run("step()", ok=False).text
    assert "PyTorch ran out of the host's RAM, not of GPU memory. [host-memory-exhausted]" in note
    assert "this traceback holds 4 MiB" in note


def test_graphs_that_meet_only_at_the_weights_share_nothing(kernel):
    kernel.run("""
model = torch.nn.Linear(64, 64)
first = model(torch.ones(8, 64)).relu().sum()
doubled = first * 2
second = model(torch.ones(8, 64)).relu().sum()
""")
    found = holders(kernel)
    assert [found[name]["shared_with"] for name in ("first", "second")] == [["doubled"], []]
