"""The peak of `%%gpumem`, on PyTorch's real allocator over the runtime stand-in."""

import re
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from tests.gpumem.peak_cases import MIB, SET_UP, PeakCases, build, measure, on_gpu
from tests.support.lab import codes
from tests.support.runtime import Machine, runtime_lab  # noqa: F401 - a fixture

pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]
HOOKS = "len(nn.modules.module._global_forward_hooks) + len(nn.modules.module._global_forward_pre_hooks)"
# cuBLAS keeps them until Lightning clears them. Made in a recorded test, they would carry its lines into the next.
TAKE_WORKSPACES = "nn.Linear(8, 8).cuda()(torch.ones(8, 8, device='cuda')).sum().backward()"


@pytest.fixture(scope="module")
def shared(runtime_lab):  # noqa: F811
    return Machine(runtime_lab, 8192, 8192).kernel()


@pytest.fixture
def kernel(shared):
    shared.run("%gpumem --free\n%reset -f")
    shared.run(f"{SET_UP}\ntorch.backends.cudnn.enabled = False\n{TAKE_WORKSPACES}\nafresh()")
    return shared


class TestOnTheStandIn(PeakCases):
    pass


@pytest.mark.parametrize(
    ("optimizer", "states"),
    [("Adam(weights)", 2), ("AdamW(weights, fused=True)", 2), ("SGD(weights, 0.1, 0.9)", 1), ("SGD(weights, 0.1)", 0)],
)
@pytest.mark.parametrize("layers", ["mlp().cuda()", "on_gpu_from_the_start()"])
def test_a_model_that_lives_and_dies_inside_the_cell_is_split_too(kernel, layers, optimizer, states):
    kernel.run(f"""
def on_gpu_from_the_start():
    model = mlp().cuda()
    for layer in model[::2]:
        layer.weight = nn.Parameter(torch.ones(1500, 1500, device="cuda"))
    return model
def main():
    model = {layers}
    weights = model.parameters()
    optimizer = torch.optim.{optimizer}
    optimizer.register_step_post_hook(lambda *_: torch.empty(2**28, dtype=torch.uint8, device="cuda") is None or None)
    train(model, optimizer, (8, 1500), steps=3)
""")
    roles = measure(kernel, "main(); gc.collect();")["peak"]["roles"]
    weights = 4 * 4 * (1500 * 1500 + 1500)
    assert (roles["weights"], roles["gradients"], roles["activations"]) == (weights, weights, 0)
    assert roles["optimizer state"] == pytest.approx(states * weights, abs=100)
    assert roles["temporaries"] == 2**28


def test_a_data_set_is_neither_activations_nor_temporaries(kernel):
    build(kernel, "mlp()")
    kernel.run("outer = torch.empty(2**27, device='cuda')")
    cell = "def main():\n  inner = torch.empty(2**26, device='cuda')\n  train(model, optimizer, (8, 1500))\nmain()"
    result = measure(kernel, cell)
    assert result["peak"]["roles"]["other"] == pytest.approx(768 * MIB, abs=70 * MIB)
    assert result["findings"] == []


def test_lines_and_layers_are_named_as_the_user_wrote_them(kernel):
    kernel.run("net = nn.Sequential(nn.Linear(100, 50_000), nn.Linear(50_000, 10)).cuda()")
    cell = "x = torch.ones(2000, 100, device='cuda')\ny = net(x)\ndel y"
    peak = measure(kernel, cell)["peak"]
    assert peak["layers"][0] == {"name": "net[0]", "bytes": pytest.approx(2000 * 50_000 * 4, rel=0.1)}
    assert [(line["line"], line["function"]) for line in peak["lines"]] == [(2, "<module>"), (1, "<module>")]
    shown = kernel.run(f"%%gpumem\n{cell}")
    assert re.search(r"this cell, line 2 38\d MiB \d+% y = net\(x\)", shown.text)
    svg = unquote(re.search(r'src="data:image/svg\+xml,(.*?)"', shown.displays[-1]["text/html"])[1])
    assert len([shape for shape in ElementTree.fromstring(svg) if shape.get("fill")]) >= 3


def test_repeated_layers_make_one_row(kernel):
    build(kernel, "Transformer()")
    assert "model.blocks[*].attn (6 layers)" in kernel.run("%%gpumem\ntrain(model, optimizer, (6, 500, 128))").text


def test_each_gpu_has_its_own_peak(kernel):
    result = measure(kernel, "torch.empty(2**20, device='cuda:0'); torch.empty(2**26, device='cuda:1');")
    assert (result["peak"]["device"], result["peak"]["bytes"]) == ("cuda:1", 2**28)
    assert [(peak["device"], peak["roles"]["temporaries"]) for peak in result["other_peaks"]] == [("cuda:0", 2**22)]


def test_a_gpu_that_the_cell_leaves_empty_has_an_exact_peak(kernel):
    kernel.run("torch.empty(2**26, device='cuda:1'); torch.cuda.empty_cache()")
    usage = on_gpu(measure(kernel, "torch.empty(2**26, device='cuda:0');"), "cuda:1")
    assert (usage["peak"], usage["peak_is_sampled"]) == (0, False)


def test_a_cells_last_value_is_named(kernel):
    kernel.run("class Quiet:\n    def __init__(self): self.held = torch.empty(2**28, device='cuda')")
    cell = kernel.run("%%gpumem\nQuiet()")
    name = f"Out[{cell.reply['execution_count']}]"
    assert cell.text.startswith(f"i This cell kept 1.0 GiB of cuda:0, in {name}.")
    assert kernel.json("%gpumem")["holders"][0]["name"] == name


def test_what_is_too_small_to_matter_is_left_out(kernel):
    kernel.run("large, tiny = torch.empty(2**24, device='cuda'), torch.empty(1, device='cuda')")
    assert "tiny" not in kernel.run("%gpumem").text
    released = kernel.run("%%gpumem\ndel large, tiny").text
    assert released.startswith("i This cell released 64 MiB of cuda:0. Memory in use")
    assert "tiny" not in released


def test_a_recording_that_the_cell_starts_is_the_users_alone(kernel):
    kernel.run("torch.empty(2**27, device='cuda');")
    cell = "torch.empty(500, device='cuda')\ntorch.cuda.memory._record_memory_history()\nnn.ReLU()(x);"
    kernel.run("x = torch.ones(1000, device='cuda')")
    try:
        assert not measure(kernel, cell)["peak"]["is_exact"]
        events = "torch.cuda.memory._snapshot()['device_traces'][0]"
        assert kernel.value(f"[(e['action'], e['size'], e['user_metadata']) for e in {events}]") == [
            [action, 4000, ""] for action in ("alloc", "free_requested", "free_completed")
        ]
    finally:
        kernel.run("torch.cuda.memory._record_memory_history(None)")


def test_a_history_that_overflows_gives_a_lower_bound(kernel):
    many = "for _ in range(55_000): torch.empty(8, device='cuda')"
    early = f"torch.empty(2**26, device='cuda')\n{many}"
    before = kernel.value("torch.cuda.memory_allocated()")
    record = measure(kernel, early)["peak"]
    assert (record["bytes"], record["is_exact"], record["lines"]) == (before + 2**28, True, [])
    assert record["roles"]["unknown"] == record["bytes"]
    shown = kernel.run(f"%%gpumem\n{many}\ntorch.empty(2**25, device='cuda');").text
    assert "held at least" in shown
    assert "128 MiB of that was temporaries" in shown
    assert "keeps only the last 100,000" in shown
    assert re.search(r"PyTorch on cuda:0 .{5,40} ≥", shown)


@pytest.mark.parametrize("ending", ["1 / 0", "raise KeyboardInterrupt"])
def test_a_cell_that_stops_inside_a_layer_leaves_nothing_behind(kernel, ending):
    kernel.run(f"class Stops(nn.Module):\n    def forward(self, h): {ending}")
    kernel.run("torch.cuda.memory._set_memory_metadata('mine'); own = torch.compile")
    cell = "nn.Sequential(nn.Linear(8, 10**6), Stops()).cuda()(torch.ones(100, 8, device='cuda'))"
    result = measure(kernel, cell, ok=False)
    assert result["peak"]["roles"]["activations"] == pytest.approx(4 * 10**8, rel=0.05)
    assert kernel.value(f"[{HOOKS}, torch._C._cuda_isHistoryEnabled(), own is torch.compile]") == [0, False, True]
    assert kernel.value("torch.cuda.memory._get_memory_metadata()") == "mine"
    kernel.run("torch.cuda.memory._set_memory_metadata('')")


def test_running_out_gives_the_peak_so_far(kernel):
    build(kernel, "Transformer()")
    result = measure(kernel, "train(model, optimizer, (600, 500, 128))", ok=False)
    assert on_gpu(result)["peak"] == kernel.value("torch.cuda.max_memory_allocated()")
    assert next(iter(result["peak"]["roles"])) == "activations"


def test_a_first_cell_is_recorded_from_its_import_and_cuda_is_not_started_for_it(runtime_lab):  # noqa: F811
    kernel = Machine(runtime_lab, 2048).kernel()
    assert measure(kernel, "import torch\nx = torch.ones(3)")["peak"] is None
    assert kernel.value("torch.cuda.is_initialized()") is False
    kernel.run("%%gpumem\npass")
    peak = measure(kernel, "layer = torch.nn.Linear(1000, 1000).cuda()")["peak"]
    assert (peak["bytes"], peak["roles"]["weights"], peak["lines"][0]["line"]) == (4_004_000, 4_004_000, 1)
    assert kernel.value("torch._C._cuda_isHistoryEnabled()") is False

    # The compiler must not meet the hooks, whether it is first used in the cell or before it.
    kernel.run(f"{SET_UP}\nfrom torch._dynamo.utils import counters as compiled")
    build(kernel, "mlp()")
    step = "train(fast, optimizer, (3000, 1500))"
    for cell in (f"fast = torch.compile(model, backend='aot_eager', fullgraph=True)\n{step}", step):
        shown = kernel.run(f"%%gpumem\n{cell}")
        assert "hooks" not in shown.stream("stderr")
        assert re.search(r"activations \d+ MiB", shown.text)
        assert kernel.value("compiled['stats']['unique_graphs']") == 1
    kernel.stop()


def test_under_lightning_the_step_is_not_all_the_optimizers(kernel):
    kernel.run("""
import lightning, logging
logging.disable(logging.WARNING)
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp()
    def training_step(self, batch):
        return self.net(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
quiet = dict(logger=False, enable_progress_bar=False, enable_checkpointing=False, enable_model_summary=False)
trainer = lightning.Trainer(accelerator="cuda", devices=1, max_epochs=1, **quiet)
""")
    roles = measure(kernel, "trainer.fit(Module(), torch.utils.data.DataLoader([torch.ones(10_000, 1500)] * 3, None))")[
        "peak"
    ]["roles"]
    weights = 4 * 4 * (1500 * 1500 + 1500)
    assert (roles["weights"], roles["optimizer state"]) == (weights, 2 * weights)
    assert roles["activations"] == pytest.approx(4 * 4 * 10_000 * 1500, rel=0.3)


def savings(finding):
    """By the name of each remedy."""
    text = "\n".join([finding["title"], *finding["evidence"]])
    found = re.findall(r"[.:] ([A-Za-z ]+?) would save about ([\d.]+) (MiB|GiB)", text)
    return {name.lower(): float(number) * (MIB if unit == "MiB" else 1024 * MIB) for name, number, unit in found}


LONG, SHORT, WIDE = "(8, 1000, 128)", "(64, 64, 128)", "(8, 3000)"
FOLLOWED = {
    "checkpointing": ("Transformer()", SHORT, "model.is_checkpointed = True", ""),
    "gradient accumulation": ("Transformer()", SHORT, "", ", parts=2"),
    "fused attention": ("Transformer()", LONG, "for block in model.blocks: block.attn.is_fused = True", ""),
    "a lighter optimizer": ("mlp(3000)", WIDE, "optimizer = torch.optim.Adafactor(model.parameters())", ""),
}


@pytest.mark.parametrize("remedy", FOLLOWED)
def test_following_the_advice_saves_about_what_it_said(kernel, remedy):
    model, shape, change, more = FOLLOWED[remedy]
    build(kernel, model)
    before = measure(kernel, f"train(model, optimizer, {shape})")
    kernel.run(f"{change}\nafresh()")
    after = measure(kernel, f"train(model, optimizer, {shape}{more})")
    promised = savings(before["findings"][0])[remedy]
    assert before["peak"]["bytes"] - after["peak"]["bytes"] == pytest.approx(promised, rel=0.2)
    if not more:
        assert all(remedy not in savings(finding) for finding in after["findings"])


def test_half_precision_is_advised_only_for_float32(kernel):
    kernel.run("model = mlp(6000).cuda()")
    cell = "with torch.no_grad(): model(torch.ones(8, 6000, device='cuda', dtype=model[0].weight.dtype))"
    before = measure(kernel, cell)
    assert codes(before) == ["weights-dominate"]
    kernel.run("model.to(torch.bfloat16);")
    after = measure(kernel, cell)
    promised = savings(before["findings"][0])["half precision"]
    assert before["peak"]["bytes"] - after["peak"]["bytes"] == pytest.approx(promised, rel=0.02)
    assert after["findings"] == []


def test_the_words_for_a_transformers_model_work(kernel):
    kernel.run("""
from transformers import GPT2Config, GPT2LMHeadModel
def load(attention):
    config = GPT2Config(n_layer=6, n_embd=128, n_head=4, vocab_size=500, attn_implementation=attention)
    return GPT2LMHeadModel(config).cuda()
model, ids = load("eager"), torch.zeros(8, 1024, dtype=torch.long, device="cuda")
""")
    cell = "model(ids, labels=ids).loss.backward(); model.zero_grad()"
    before = measure(kernel, cell)
    promised = savings(before["findings"][0])
    for remedy, change in (
        ("checkpointing", "model.gradient_checkpointing_enable()"),
        ("fused attention", "model = load('sdpa')"),
    ):
        kernel.run(f"{change}\nafresh()")
        saved = before["peak"]["bytes"] - measure(kernel, cell)["peak"]["bytes"]
        assert saved == pytest.approx(promised[remedy], rel=0.2), remedy


@pytest.mark.parametrize(
    "cell",
    [
        "losses = [model(x).sum() for _ in range(20)]",
        "with torch.no_grad(): outputs = [model(x) for _ in range(200)]",
        "losses = []\nfor _ in range(20):\n    model(x).sum().backward()\n    losses.append(model(x).sum())",
    ],
)
def test_results_that_pile_up_get_no_advice_about_one_steps_activations(kernel, cell):
    kernel.run("model, x = Transformer().cuda(), torch.ones(8, 64, 128, device='cuda')")
    result = measure(kernel, cell)
    assert result["findings"] == []
    assert re.search(r"in (losses|outputs)\.", result["summary"])
