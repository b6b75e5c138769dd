"""Snapshots that real PyTorch writes on the runtime stand-in, against its own counters and the tensors' sizes."""

import pytest

import ipygpu
from tests.support.lab import codes
from tests.support.runtime import runtime_lab  # noqa: F401 - a fixture

INSTALLS = "torch"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]

SET_UP = """
import gc, json, pickle, torch
from torch import nn
record, dump = torch.cuda.memory._record_memory_history, torch.cuda.memory._dump_snapshot

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(4096, 1024)
        self.body = nn.Sequential(nn.Linear(1024, 2000), nn.ReLU(), nn.Linear(2000, 1024), nn.ReLU())
    def forward(self, tokens):
        return (self.body(self.words(tokens)) @ self.words.weight.T).sum()

def build(optimizer="Adam", device=0):
    model = Net().to(device)
    return model, getattr(torch.optim, optimizer)(model.parameters(), lr=0.1)

def train(model, optimizer, batch=8, steps=3):
    tokens = torch.zeros(batch, dtype=torch.long, device=model.words.weight.device)
    for _ in range(steps):
        optimizer.zero_grad()
        model(tokens).backward()
        optimizer.step()

def counters(device=0):
    stats = torch.cuda.memory_stats(device)
    keys = ["requested_bytes.all.peak", "allocated_bytes.all.peak", "requested_bytes.all.current"]
    return [stats[key] for key in keys]

def start_afresh():
    record(None)
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    for device in (0, 1):
        torch.cuda.reset_peak_memory_stats(device)

torch.cuda.init()
"""
WEIGHTS = 4 * (4096 * 1024 + 2 * 1024 * 2000 + 2000 + 1024)
LARGE = 20_000


@pytest.fixture(scope="module")
def kernel(runtime_lab):  # noqa: F811
    kernel = runtime_lab.kernel("torch")
    kernel.run(SET_UP)
    return kernel


@pytest.fixture
def recorded(kernel, runtime_lab):  # noqa: F811
    def recorded(code, write="dump('a.pickle')"):
        """The snapshot's JSON, as this process reads it without PyTorch."""
        kernel.run(f"state = None\nstart_afresh()\n{code}\n{write}")
        return ipygpu.load_snapshot(runtime_lab.work / "a.pickle").to_dict()

    return recorded


def counted(peak):
    return [peak["bytes"], peak["bytes"] + peak["rounding"]]


def in_weights(found, *roles):
    return [found["peak"]["roles"].get(role, 0) / WEIGHTS for role in roles]


WITH_STACKS = [
    "",
    "stacks='python'",
    "context='alloc'",
    "context='alloc', stacks='python'",
    "skip_actions=['free_requested']",
    "True, trace_alloc_max_entries=10_000, trace_alloc_record_context=True",
]


@pytest.mark.parametrize("options", WITH_STACKS)
@pytest.mark.parametrize(("optimizer", "state"), [("Adam", 2), ("SGD", 0)])
def test_weights_gradients_and_state_have_their_known_sizes(kernel, recorded, options, optimizer, state):
    found = recorded(f"record({options}); state = build({optimizer!r}); train(*state)")
    assert (counted(found["peak"]), found["peak"]["is_exact"]) == (kernel.value("counters()")[:2], True)
    assert in_weights(found, "weights", "gradients", "optimizer state", "unknown") == [1, 1, state, 0]


@pytest.mark.parametrize("options", WITH_STACKS)
def test_a_large_batch(kernel, recorded, options):
    found = recorded(f"record({options}); state = build(); train(*state, {LARGE})")
    assert counted(found["peak"]) == kernel.value("counters()")[:2]
    # The backward pass needs the embeddings and the result of each ReLU.
    assert found["peak"]["roles"]["activations"] == pytest.approx(4 * LARGE * (1024 + 2000 + 1024), rel=0.001)
    assert "forward" in [line["function"] for line in found["peak"]["lines"][:2]]


@pytest.mark.parametrize("context", [None, "state"])
def test_events_without_stacks(kernel, recorded, context):
    found = recorded(f"record(context={context!r}); state = build(); train(*state, {LARGE})")
    assert (counted(found["peak"]), found["peak"]["is_exact"]) == (kernel.value("counters()")[:2], True)
    assert in_weights(found, "weights", "activations") == [1 if context else 0, 0]
    assert codes(found) == ["snapshot-unidentified"]
    assert 'context="all"' in found["findings"][0]["fix"]["text"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        ("record('state')", ""),
        ("record(True)", ""),
        ("record()", "record(None)"),
        ("record(skip_actions=['alloc'])", ""),
        ("record(skip_actions=['free_requested', 'free_completed'])", ""),
    ],
)
def test_without_a_history_it_gives_the_state(kernel, recorded, before, after):
    found = recorded(f"{before}\nstate = build(); train(*state, {LARGE})\n{after}")
    assert found["peak"]["bytes"] == kernel.value("counters()")[2]
    assert (found["peak"]["has_history"], codes(found)) == (False, ["snapshot-no-history"])
    assert "peak was not recorded" in found["summary"]


def test_a_bare_list_of_segments(kernel, recorded):
    write = "with open('a.pickle', 'wb') as file: pickle.dump(torch.cuda.memory_snapshot(), file)"
    found = recorded("state = build(); train(*state)", write)
    assert (found["peak"]["bytes"], codes(found)) == (kernel.value("counters()")[2], ["snapshot-no-history"])


def test_json(recorded):
    code = "record(stacks='python'); state = build(); train(*state)"
    write = "with open('a.pickle', 'w') as file: json.dump(torch.cuda.memory._snapshot(), file)"
    assert recorded(code, write)["peak"]["roles"] == recorded(code)["peak"]["roles"]


def test_recording_begins_after_the_model_is_built(kernel, recorded):
    found = recorded("state = build(); record(); train(*state)")
    assert (counted(found["peak"]), found["peak"]["is_exact"]) == (kernel.value("counters()")[:2], False)
    assert in_weights(found, "weights", "gradients", "optimizer state", "unknown") == [1, 1, 2, 0]


def test_recording_begins_in_the_middle_of_training(recorded):
    found = recorded("state = build(); train(*state); record(); train(*state)")
    assert in_weights(found, "weights", "gradients", "optimizer state", "unknown") == [1, 1, 0, 2]
    assert codes(found) == ["snapshot-unidentified"]


def test_a_ring_that_lost_the_peak_says_at_least(kernel, recorded):
    found = recorded(f"record(max_entries=300); state = build(); train(*state, {LARGE}); train(*state, steps=9)")
    assert found["peak"]["bytes"] < kernel.value("counters()")[0] / 2
    assert "at least" in found["summary"]
    assert in_weights(found, "weights", "gradients", "optimizer state") == pytest.approx([1, 1, 2])


def test_two_gpus(kernel, recorded):
    found = recorded(f"record(); state = build(), build(device=1); train(*state[0]); train(*state[1], {LARGE})")
    assert [peak["device"] for peak in found["peaks"]] == ["cuda:1", "cuda:0"]
    assert [counted(peak) for peak in found["peaks"]] == [kernel.value(f"counters({gpu})")[:2] for gpu in (1, 0)]
    assert found["peak"] == found["peaks"][0]


@pytest.mark.parametrize("context", ["all", "alloc"])
@pytest.mark.parametrize("is_in_handler", [True, False])
def test_after_running_out(kernel, recorded, context, is_in_handler):
    write, batch = "dump('a.pickle')", 600_000
    code = f"record(context={context!r}); state = build()\ntry: train(*state, {batch})\nexcept torch.OutOfMemoryError: "
    found = recorded(code + write, "") if is_in_handler else recorded(code + "pass")
    assert counted(found["peak"]) == kernel.value("counters()")[:2]
    assert found["peak"]["refused"] == pytest.approx(4 * batch * 4096, rel=0.001)
    assert "ran out of memory on a request for 9.2 GiB" in found["summary"]
    assert next(iter(found["peak"]["roles"])) == "activations"


def test_expandable_segments(runtime_lab):  # noqa: F811
    kernel = runtime_lab.kernel("torch", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    kernel.run(f"{SET_UP}\nrecord(); state = build(); train(*state, {LARGE}); dump('expandable.pickle')")
    peak = ipygpu.load_snapshot(runtime_lab.work / "expandable.pickle").to_dict()["peak"]
    assert (counted(peak), peak["is_exact"]) == (kernel.value("counters()")[:2], True)
