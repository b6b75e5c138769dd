"""Known work for one real framework, in a process of its own: `FRAMEWORK TASK gpu|cpu`."""

import json
import sys
import time
import types

import ipygpu

STEPS, PRODUCTS = 12, 4


class TensorFlow:
    def __init__(self, device):
        import tensorflow as tf

        self.tf, self.device = tf, f"/{device}:0"
        self.gpus = len(tf.config.list_physical_devices("GPU"))

    def floats(self, *shape):
        with self.tf.device(self.device):
            return self.tf.random.uniform(shape)


class Torch:
    def __init__(self, device):
        import torch

        self.torch, self.device = torch, "cuda" if device == "gpu" else "cpu"
        self.gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0

    def floats(self, *shape):
        return self.torch.ones(shape, device=self.device)


class Jax:
    def __init__(self, _):
        import jax

        self.jax = jax
        self.gpus = sum(device.platform == "gpu" for device in jax.devices())

    def floats(self, *shape):
        return self.jax.numpy.ones(shape).block_until_ready()


def memory(framework, device):
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.first = framework.floats(8)

    def first_gpu(report):
        accounts = {account["device"]: account for account in report["devices"]}
        return accounts.get("cuda:0", {"parts": [], "memory_used": None})

    def tensors(report):
        return sum(part["bytes"] or 0 for part in first_gpu(report)["parts"] if part["kind"] == "tensors")

    before = ipygpu.memory().to_dict()
    main.known = framework.floats(2**13, 2**13)
    main.again = [main.known]
    after = ipygpu.memory().to_dict()
    answer = {
        "allocated": 4 * 2**26,
        "held": [holder["bytes"] for holder in after["holders"] if holder["bytes"] > 2**20],
        "tensors_rose": tensors(after) - tensors(before),
        "parts": sum(part["bytes"] or 0 for part in first_gpu(after)["parts"] if part["kind"] != "free"),
        "memory_used": first_gpu(after)["memory_used"],
        "why_it_ran_out": None,
    }
    if device == "gpu":
        from ipygpu.gpumem.oom.note import explain

        try:
            framework.floats(2**19, 2**19)  # a terabyte, which is refused at once and so harms no neighbour
        except Exception as error:  # noqa: BLE001 - each framework has its own
            note = explain(error, None)
            answer |= {"error": str(error)[:600], "why_it_ran_out": note and note.page.findings[0].code}
    return answer


def capture(framework, device):
    size = 4096 if device == "gpu" else 256
    matrix = framework.floats(size, size)

    def work():
        began = time.perf_counter()
        for _ in ipygpu.steps(range(STEPS)):
            for _ in range(PRODUCTS):
                product = matrix @ matrix
        float(product[0, 0])
        return (time.perf_counter() - began) * 1000 / STEPS

    work()
    step_ms = work()
    with ipygpu.profile(framework=sys.argv[1], seconds=0) as profile:
        work()
    return {"steps": STEPS, "products": PRODUCTS, "step_ms": step_ms, "profile": profile.to_dict()}


def pause():
    time.sleep(0.1)


def lines(framework, device):
    """The GPU has nothing to do during the pause, and is busy for all of the wait for its result."""
    size = 4096 if device == "gpu" else 256
    matrix = framework.floats(size, size)

    def work():
        for _ in ipygpu.steps(range(STEPS)):
            pause()
            for _ in range(4 * PRODUCTS):
                product = matrix @ matrix
            float(product[0, 0])

    work()
    with ipygpu.profile(framework=sys.argv[1], seconds=0) as profile:
        work()
    return {"pause_ms": 100, "profile": profile.to_dict()}


def main(name, task, device):
    if task in ("verdict", "run"):
        report = ipygpu.check(framework=name, shell=False, run=task == "run", timeout=15)
        ours = {"gpu": report.frameworks[name].gpu, "codes": [finding.code for finding in report.findings]}
        if task == "run":
            trial = report.to_dict()["facts"]["trials"][name]
            if ours["gpu"] == "blocked" and not trial["on_gpu"]:
                return {"skipped": f"{name} has no GPU"}
            return ours | {"trial": trial}
    framework = {"tensorflow": TensorFlow, "torch": Torch, "jax": Jax}[name](device)
    if task == "verdict":
        return {"ours": ours, "gpus": framework.gpus}
    if device == "gpu" and not framework.gpus:
        return {"skipped": f"{name} has no GPU"}
    return {"memory": memory, "capture": capture, "lines": lines}[task](framework, device)


if __name__ == "__main__":
    print("@ipygpu", json.dumps(main(*sys.argv[1:])))
