"""The Hugging Face Trainer and Lightning, to go beside the CPU build of PyTorch."""

from tests.truth import installs

_ON_PYTORCH = ["accelerate", "lightning", "torchmetrics"]
_OTHERS = ["transformers", "lightning-utilities", "psutil"]


def get():
    def build(prefix, on_pytorch, others):
        installs.with_uv(prefix, None, others)
        installs.add_with_uv(prefix, "--no-deps", *on_pytorch)  # their requirements would bring a second PyTorch

    return installs.cached("trainers", build, _ON_PYTORCH, _OTHERS)
