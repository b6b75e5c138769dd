"""`%%gpuprofile` with real CUDA builds on the stand-ins, where CUPTI fails or is missing."""

import json

import pytest

from tests.support.lab import codes
from tests.support.runtime import runtime_lab  # noqa: F401 - a fixture

pytestmark = [pytest.mark.truth, pytest.mark.timeout(600)]


@pytest.mark.parametrize(("device", "code"), [("cpu", "cpu-only"), ("cuda", "no-gpu-events")])
def test_cuptis_unknown_error_is_given_no_invented_cause(runtime_lab, device, code):  # noqa: F811
    kernel = runtime_lab.kernel("torch")
    # CUDA has been used, whichever device the profiled model is on.
    kernel.run(
        f"%load_ext ipygpu\nimport torch\nkept = torch.ones(1).cuda()\nmodel = torch.nn.Linear(4, 4).to({device!r})"
    )
    cell = kernel.run(f"%%gpuprofile\nmodel(torch.ones(2, 4, device={device!r})).sum().backward()")
    found = kernel.json("%gpuprofile")
    said = json.dumps(found["findings"]) + cell.stream("stderr")
    assert (codes(found)[0], "CUPTI_ERROR_UNKNOWN (999)" in json.dumps(found["findings"])) == (code, True)
    assert ("A GPU was in use" in said) == (device == "cuda")
    assert not [word for word in ("privilege", "administrator", "reboot") if word in said.lower()]
    kernel.stop()
