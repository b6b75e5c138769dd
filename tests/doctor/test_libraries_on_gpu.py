"""Each GPU library beside pytest, on a real GPU: the check's verdict against the library's own trial."""

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(400)]


def test_each_verdict_agrees_with_a_real_run(gpu_lab):
    before = gpu_lab.json("check", "--no-shell")["libraries"]
    judged = [name for name, status in before.items() if status["gpu"] != "unknown"]
    if not judged:
        pytest.skip("needs a GPU library beside the frameworks, such as Triton or CuPy")
    trials = gpu_lab.json("check", "--no-shell", "--run", *judged)["facts"]["trials"]
    for name in judged:
        trial, is_ready = trials[name], before[name]["gpu"] == "ready"
        if is_ready or "first operation" in (*trial["seconds"], trial["failed_stage"]):  # an import alone proves less
            assert (trial["failure"] is None and trial["on_gpu"] is not False) == is_ready, (name, trial)
