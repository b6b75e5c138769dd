"""Puts `max_batch` beside Lightning's batch-size finder, over PyTorch's real allocator on the runtime stand-in.

    python3 dev.py bench batch [--gib N]

Each finder gets a fresh kernel. Kernels do nothing on the stand-in, so the cost is counted in steps and not in time.
"steps" are those begun, "failures" those that ran out of memory, and "samples" the sum of their sizes. The size is then
given to a plain loop of 10 steps in the same kernel, and so is one that is 10% larger.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from tests.gpumem.batch_models import IMPORTS, MODELS, TRAINING
from tests.support.envs import Env
from tests.support.lab import Lab
from tests.truth import installs, trainers

STEPS = 10
MAX_BATCH = """
fit = ipygpu.max_batch(step, model, optimizer)
size, failures = fit.batch_size, sum(run.outcome != "ran" for run in fit.runs)
"""
# Each batch is only its size, so that both finders run the very same step and neither pays for loading data.
LIGHTNING = """
import lightning
from lightning.pytorch.tuner import Tuner

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.batch_size, self.finished = model, 2, 0
    def training_step(self, batch):
        sizes.append(batch.stop)
        return loss(batch.stop)
    def on_train_batch_end(self, *_):
        self.finished += 1
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
    def train_dataloader(self):
        size = self.batch_size
        return torch.utils.data.DataLoader(Endless(), size, collate_fn=lambda _: range(size))
    def transfer_batch_to_device(self, batch, *_):
        return batch

class Endless:
    def __len__(self):
        return 2**40
    def __getitems__(self, indices):
        return None

def find(mode):
    module = Module()
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(accelerator="gpu", devices=1, max_epochs=1, **quiet)
    return Tuner(trainer).scale_batch_size(module, mode=mode, max_val=2**30), len(sizes) - module.finished
"""
AFTER_LIGHTNING = "model.zero_grad()\nmodel.cuda()\ngc.collect()\ntorch.cuda.empty_cache()"
FINDERS = {
    "max_batch": MAX_BATCH,
    "Lightning, power": f"{LIGHTNING}size, failures = find('power')\n{AFTER_LIGHTNING}",
    "Lightning, binsearch": f"{LIGHTNING}size, failures = find('binsearch')\n{AFTER_LIGHTNING}",
}


def measure(lab, model, finder):
    kernel = lab.kernel("ml")
    kernel.run(f"{IMPORTS}\ntorch.backends.cudnn.enabled = False\n{model}{TRAINING}")
    kernel.run(finder, timeout=900)
    figures = kernel.value("[size, len(sizes), failures, sum(sizes)]")
    verdicts = [kernel.value(f"steps_run(step, {size}, {STEPS})") for size in ("size", "-(-size * 11 // 10)")]
    kernel.stop()
    return *figures, *("runs" if done == STEPS else "fails" for done in verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=int, default=16, help="the size of the GPU")
    options = parser.parse_args()
    torch = installs.get("torch-2.14.1")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        build = Path(__file__).parents[1] / "tests/standin/build_runtime.sh"
        subprocess.run(["sh", build, torch.site, root / "runtime"], check=True)
        lab = Lab(root, root / "runtime/lib")
        lab.env |= {"LD_PRELOAD": str(root / "runtime/libruntime.so"), "STANDIN": f"total_mib={options.gib * 1024}"}
        env = Env.create(root / "ml").with_ipygpu()
        (env.site / "packages.pth").write_text(f"{torch.site}\n{trainers.get().site}\n")
        lab.register("ml", env.python)
        row = "{:20}{:22}{:>10}{:>8}{:>10}{:>12}{:>10}{:>10}"
        print(row.format("model", "finder", "size", "steps", "failures", "samples", "the size", "10% more"))
        try:
            for name, model in MODELS.items():
                for title, finder in FINDERS.items():
                    print(row.format(name, title, *measure(lab, model, finder)), flush=True)
        finally:
            lab.close()
    print("targets: for max_batch, at most 5 steps, a size that runs, and 10% more that fails")


if __name__ == "__main__":
    main()
