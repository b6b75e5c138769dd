"""What `%%gpumem` must say of a peak, judged by PyTorch's own counters. The stand-in and a real GPU both run these."""

import json

import pytest

MIB = 2**20
SET_UP = """
import gc, torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.out, self.is_fused = nn.Linear(width, 3 * width), nn.Linear(width, width), False
    def forward(self, h):
        q, k, v = self.qkv(h).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        if self.is_fused:
            mixed = F.scaled_dot_product_attention(q, k, v)
        else:
            mixed = (q @ k.mT).softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attn, self.norm = Attention(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    def forward(self, h):
        h = h + self.attn(h)
        return h + self.mlp(self.norm(h))

class Transformer(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.blocks, self.is_checkpointed = nn.ModuleList(Block(width) for _ in range(6)), False
    def forward(self, h):
        for block in self.blocks:
            h = checkpoint(block, h, use_reentrant=False) if self.is_checkpointed else block(h)
        return h

def mlp(width=1500):
    return nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(width, width), nn.ReLU())))

def convnet():
    stages = [(nn.Conv2d(3 if n == 0 else 24, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU()) for n in range(3)]
    return nn.Sequential(*(layer for stage in stages for layer in stage))

def train(model, optimizer, shape, steps=2, parts=1):
    dtype = next(model.parameters()).dtype
    for _ in range(steps):
        for _ in range(parts):
            x = torch.ones(shape[0] // parts, *shape[1:], device="cuda", dtype=dtype)
            model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

def nbytes(tensors):
    return sum(tensor.nbytes for tensor in tensors if tensor.is_cuda)

def counters():
    stats = torch.cuda.memory_stats()
    return stats["requested_bytes.all.peak"], stats["allocated_bytes.all.peak"]

def afresh():
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
"""
MODELS = {
    "MLP": ("mlp()", (3000, 1500)),
    "convolutional net": ("convnet()", (20, 3, 100, 100)),
    "transformer": ("Transformer()", (6, 500, 128)),
}


def measure(kernel, code, **options):
    return json.loads(kernel.run(f"%%gpumem --json\n{code}", **options).stream("stdout"))


def on_gpu(result, device="cuda:0"):
    return next(usage for usage in result["usage"] if usage["device"] == device)


def build(kernel, model, optimizer="Adam(model.parameters())"):
    kernel.run(f"model = {model}.cuda(); optimizer = torch.optim.{optimizer}")


class PeakCases:
    """A subclass gives the fixture `kernel`, which has run SET_UP and has no variables on the GPU."""

    @pytest.mark.parametrize("name", MODELS)
    def test_the_peak_is_exact_below_an_older_record_which_is_left_alone(self, kernel, name):
        model, shape = MODELS[name]
        step = f"train(model, optimizer, {shape})"
        build(kernel, model)
        kernel.run(f"{step}; {step}; afresh(); {step}")
        requested, allocated = kernel.value("counters()")
        kernel.run(f"torch.empty({2 * allocated}, dtype=torch.uint8, device='cuda'); torch.cuda.empty_cache()")
        record = kernel.value("counters()")

        result = measure(kernel, step)
        peak, usage = result["peak"], on_gpu(result)
        assert (peak["bytes"], peak["is_exact"], peak["device"]) == (requested, True, "cuda:0")
        assert (usage["peak"], usage["peak_is_sampled"]) == (allocated, False)
        assert peak["bytes"] + peak["rounding"] == allocated
        assert sum(peak["roles"].values()) == requested
        assert list(peak["roles"].values()) == sorted(peak["roles"].values(), reverse=True)
        assert peak["roles"]["weights"] == kernel.value("nbytes([*model.parameters(), *model.buffers()])")
        assert peak["roles"]["optimizer state"] == 2 * kernel.value("nbytes(model.parameters())")
        assert "unknown" not in peak["roles"]
        assert kernel.value("counters()") == record
        assert kernel.value("torch._C._cuda_isHistoryEnabled()") is False

    @pytest.mark.parametrize("name", MODELS)
    def test_the_activations_are_what_the_forward_pass_leaves(self, kernel, name):
        model, shape = MODELS[name]
        build(kernel, model)
        kernel.run(f"train(model, optimizer, {shape}); x = torch.ones({shape}, device='cuda')")
        in_use = "torch.cuda.memory_stats()['requested_bytes.all.current']"
        kernel.run(f"before = {in_use}; y = model(x); left = {in_use} - before; del y")
        spike = "torch.empty(2**29, dtype=torch.uint8, device='cuda')"
        roles = measure(kernel, f"y = model(x)\n{spike}\ny.sum().backward()\ndel y")["peak"]["roles"]
        assert (roles["activations"], roles["temporaries"], roles["gradients"]) == (kernel.value("left"), 2**29, 0)

    def test_after_a_failure_the_next_peak_is_still_exact(self, kernel):
        kernel.run("kept = []\nwhile True: kept.append(torch.empty(2**28, device='cuda'))", ok=False)
        kernel.run("del kept")
        result = measure(kernel, "torch.empty(2**26, device='cuda');")
        assert result["peak"]["roles"]["temporaries"] == 2**28
        assert "≥" not in kernel.run("%%gpumem\ntorch.empty(2**26, device='cuda');").text.partition("RAM")[0]

    def test_a_recording_of_the_users_goes_on_undisturbed(self, kernel):
        kernel.run("torch.empty(2**27, device='cuda'); torch.cuda.memory._record_memory_history()")
        try:
            result = measure(kernel, "torch.empty(1000, device='cuda');")
            kernel.run("torch.empty(2000, device='cuda');")
            events = "torch.cuda.memory._snapshot()['device_traces'][0]"
            assert kernel.value(f"[e['size'] for e in {events} if e['action'] == 'alloc']") == [4000, 8000]
            assert on_gpu(result)["peak_is_sampled"]
            assert not result["peak"]["is_exact"]
            assert "left that recording alone" in kernel.run("%%gpumem\npass").text
        finally:
            kernel.run("torch.cuda.memory._record_memory_history(None)")
