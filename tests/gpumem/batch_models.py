"""The models that `max_batch` is tried on, as cells. Each defines `model`, and `loss(n)` for a batch of that size."""

IMPORTS = """
import gc, random, sys, warnings, ipygpu, numpy as np, torch
import torch.nn.functional as F
from torch import nn

def steps_run(step, n, steps=3):
    for done in range(steps):
        try:
            step(n)
        except torch.cuda.OutOfMemoryError:
            return done
    return steps
"""

MODELS = {
    "MLP": """
with torch.device("cuda"):
    hidden = (layer for _ in range(4) for layer in (nn.Linear(2048, 2048), nn.ReLU()))
    model = nn.Sequential(nn.Linear(784, 2048), nn.ReLU(), *hidden, nn.Linear(2048, 10))
def loss(n):
    return F.cross_entropy(model(torch.randn(n, 784, device="cuda")), torch.zeros(n, dtype=torch.long, device="cuda"))
""",
    "convolutional net": """
def stage(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))
with torch.device("cuda"):
    model = nn.Sequential(
        stage(3, 32), stage(32, 64), stage(64, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)
    )
def loss(n):
    images = torch.randn(n, 3, 224, 224, device="cuda")
    return F.cross_entropy(model(images), torch.zeros(n, dtype=torch.long, device="cuda"))
""",
    "transformer": """
with torch.device("cuda"):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True), 6)
    model = nn.Sequential(nn.Embedding(1000, 512), encoder, nn.Linear(512, 1000))
def loss(n):
    tokens = torch.zeros(n, 256, dtype=torch.long, device="cuda")
    return F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
""",
}

TRAINING = """
optimizer = torch.optim.AdamW(model.parameters())
sizes = []
def step(n):
    sizes.append(n)
    optimizer.zero_grad()
    loss(n).backward()
    optimizer.step()
"""
