"""Picking in real Windows Python, under Wine."""

import pytest

from tests.picking.machines import THREE, uuid
from tests.windows.conftest import pc, windows_driver  # noqa: F401 - fixtures

pytestmark = [pytest.mark.wine, pytest.mark.timeout(900)]
IN_A_SCRIPT = """
import ctypes, ipygpu
from ipygpu.nvidia import libcuda
ipygpu.pick()
ctypes.WinDLL('nvcuda.dll').cuInit(0)
print(*libcuda.device_uuids().values(), ipygpu.pick().outcome)
"""


def test_the_command_and_its_claims(pc):  # noqa: F811
    scenario = "count=3;gpu0.used_mib=600;gpu0.procs=4194001:na;gpu2.speed=1"
    first, second = (pc.json("pick", STANDIN=scenario, CUDA_DEVICE_ORDER=order) for order in ("PCI_BUS_ID", None))
    assert (first["value"], second["value"]) == ("1", uuid(2))


def test_cuda_sees_the_variable_that_a_script_set(pc):  # noqa: F811
    script = pc.c / "script.py"
    script.write_text(IN_A_SCRIPT)
    done = pc.run(pc.python, pc.path(script), STANDIN=THREE)
    assert done.stdout.split() == [uuid(2).removeprefix("GPU-"), "kept"], done.stderr
