"""A pick's value, judged by the real CUDA and the real NVML."""

import json
import sys

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(400)]
SEEN = """
import ctypes, json, sys
from ipygpu.nvidia import libcuda
assert ctypes.CDLL(libcuda.WINDOWS_LIBCUDA if sys.platform == "win32" else libcuda.LIBCUDA).cuInit(0) == 0
print(json.dumps(list(libcuda.device_uuids().values())))
"""


@pytest.mark.parametrize("order", ["FASTEST_FIRST", "PCI_BUS_ID"])
def test_the_value_selects_the_picked_gpus_and_its_indices_are_nvmls_too(gpu_lab, order):
    gpu_lab.env["CUDA_DEVICE_ORDER"] = gpu_lab.env.get("CUDA_DEVICE_ORDER") or order
    if gpu_lab.env["CUDA_DEVICE_ORDER"] != order or (gpu_lab.env.get("CUDA_VISIBLE_DEVICES") and order == "PCI_BUS_ID"):
        pytest.skip("another order would change which GPUs this session may use")
    first = gpu_lab.json("pick")
    if first["value"] is None:
        pytest.skip(first["summary"])
    cards = sum(gpu["obstacle"] is None and gpu["uuid"].startswith("GPU-") for gpu in first["gpus"])
    for result in (first, gpu_lab.json("pick", max(cards, 1))):
        seen = gpu_lab.run(sys.executable, "-c", SEEN, CUDA_VISIBLE_DEVICES=result["value"])
        assert json.loads(seen.stdout) == [uuid.partition("-")[2] for uuid in result["uuids"]], seen.stderr
        indices = ",".join(gpu["index"] for gpu in result["gpus"] if gpu["is_picked"])
        assert result["value"] in (indices, ",".join(result["uuids"]))
        if order == "PCI_BUS_ID" and cards == len(first["gpus"]):
            assert result["value"] == indices
