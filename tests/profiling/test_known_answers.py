"""Public captures from real GPUs, against their own projects' sums and model-labelled verdicts."""

import functools
import os
from pathlib import Path

import pytest

import ipygpu
from tests.support.lab import codes
from tests.support.profiles import advice, finding


def path_of(name):
    if not os.environ.get("IPYGPU_TRACES"):
        pytest.skip("set IPYGPU_TRACES to a folder with the public captures (see CONTRIBUTING.md)")
    return Path(os.environ["IPYGPU_TRACES"], name)


@functools.cache
def known(name):
    return ipygpu.load_profile(path_of(name)).to_dict()


def times(device):
    return [device[f"{key}_ms"] for key in ("compute", "communication", "exposed_communication")]


def exactly(value):
    return pytest.approx(value, abs=0.002)


def near(value):
    return pytest.approx(value, rel=0.01)


def test_tensorflow_on_several_gpus():
    found = known("tf_gpu_multiworker.xplane.pb")
    assert [device["name"] for device in found["devices"]] == ["GPU 1", "GPU 4", "GPU 6"]
    kernels = sum(gpu["kernel_count"] for gpu in found["devices"])
    assert kernels + sum(copy["count"] for copy in found["copies"]) == 1556
    assert found["steps"]["mean_ms"] == near(21.3)
    assert found["steps"]["mean_ms"] * found["breakdown"]["device"] == near(14.9)
    assert found["peak_memory"]["GPU_4_bfc"] == 6_208_853_760
    assert (found["bottleneck"], "precision" in advice(found)) == ("device", False), "it is in float16 already"
    assert [round(gpu["busy_fraction"], 2) for gpu in found["devices"] if gpu["kernel_count"]] == [0.75, 0.7]


def test_jax():
    found = known("jax_mi300_conv_legacy.xplane.pb")
    assert {gpu["name"]: gpu["busy_ms"] for gpu in found["devices"]} == {
        "GPU 7": near(3.586493),
        "GPU 0": near(0.889028),
    }
    assert (found["framework"], found["steps"]) == ("jax", None)
    assert (found["bottleneck"], found["kernels"]["precision"]) == ("host", "bfloat16")
    assert "jax.jit" not in advice(found)


def test_tiny_kernels_leave_the_gpu_idle():
    found = known("torch_h100_bert_small.json.gz")
    assert [(gpu["kernel_count"], gpu["busy_ms"]) for gpu in found["devices"]] == [(60, near(0.309438))]
    assert (found["bottleneck"], max(found["gpu_idle_ms"], key=found["gpu_idle_ms"].get)) == ("host", "launching")
    assert "kernels: 60 a step, of 5.12 µs on average" in finding(found, "host-bound")["evidence"]
    assert "larger batch" in advice(found)


@pytest.mark.parametrize(
    ("workers", "kernels", "step", "gpu", "waiting", "bottleneck"),
    [(0, 8772, 177.592, 100.593, 0.3337, "input"), (4, 8868, 141.068, 102.403, 0.0084, "device")],
)
def test_resnet(workers, kernels, step, gpu, waiting, bottleneck):
    found = known(f"torch_resnet50_workers{workers}.pt.trace.json.gz")
    assert [(gpu["kernel_count"], gpu["busy_ms"] / 6) for gpu in found["devices"]] == [(kernels, near(gpu))]
    steps = found["steps"]
    assert (steps["count"], steps["mean_ms"], steps["input_fraction"]) == (6, near(step), near(waiting))
    assert found["bottleneck"] == bottleneck
    assert ("num_workers" in advice(found)) == (not workers)


def test_a_v100_in_float32_is_advised_float16():
    found = known("torch_resnet50_workers4.pt.trace.json.gz")
    kernels = found["kernels"]
    assert (kernels["precision"], kernels["tensor_core_fraction"]) == ("float32", 0)
    assert kernels["matrix_fraction"] == pytest.approx(0.68, abs=0.02)
    assert "torch.float16" in advice(found)
    assert "bfloat16" not in advice(found)
    # Each step of this file waits for a pageable copy, so the host is never a step ahead.
    assert found["steps"]["mean_ms"] * found["parts"]["device"] == pytest.approx(98, rel=0.02)


def test_no_gpu_work():
    found = known("torch_hta_cpu_only.json.gz")
    assert found["devices"] == []
    assert found["findings"][0]["code"] == "cpu-only"


def test_many_small_all_reduces():
    found = known("torch_hta_df_index_resolver.json.gz")
    (device,) = found["devices"]
    assert [device["busy_ms"], *times(device)] == exactly([1000.613, 620.516, 357.343, 357.343])
    assert (found["steps"]["count"], found["communication"]["count"]) == (5, 2020)
    assert found["summary"] == "21% of each step waits for communication, in 404 small all-reduces."
    assert (found["bottleneck"], found["kernels"]["is_compiled"]) == ("communication", True)
    assert "fewer, larger messages" in advice(found)
    assert "torch.compile" not in advice(found)


def test_the_device_first_and_then_communication():
    found = known("torch_hta_diff_control.json.gz")
    assert times(found["devices"][0]) == exactly([281.336, 163.535, 87.921])
    assert (
        found["summary"]
        == "The GPU is the limit: it computes for 61% of each step. Another 19% waits for communication."
    )
    assert (codes(found), found["kernels"]["precision"]) == (["device-bound", "communication-exposed"], "TF32")


def test_collectives_that_are_not_the_limit():
    found = known("torch_hta_nccl_data.json.gz")
    assert times(found["devices"][0])[::2] == exactly([115.656, 39.559])
    assert sum(found["gpu_idle_ms"].values()) == pytest.approx(503.051, rel=0.02), "the steps begin before the kernels"
    assert (found["communication"]["count"], codes(found)) == (21, ["host-bound"])


def test_two_ranks_of_128():
    found = known("torch_hta_sampled_2ranks")
    assert ([rank["rank"] for rank in found["ranks"]], found["stragglers"]) == ([0, 1], [])
    assert found["missing_ranks"] == list(range(2, 128))
    assert finding(found, "ranks-missing")["title"] == "126 of the 128 ranks are missing."
    for rank, expected in zip(found["ranks"], ([210.320, 336.983], [271.973, 303.523]), strict=True):
        assert times(ipygpu.load_profile(rank["path"]).to_dict()["devices"][0])[::2] == exactly(expected)
        assert rank["parts"]["communication"] * rank["step_ms"] * 2 == near(expected[1])


def test_a_blocking_copy_and_its_place():
    found = known("torch_hta_negative_queue.json.gz")
    assert found["summary"].endswith("`cudaMemcpyAsync` blocks the CPU, under `## sparse_data_dist ##`.")
    (copy,) = (copy for copy in found["copies"] if "-> Pageable" in copy["name"])
    assert (copy["count"], copy["total_ms"]) == (30, exactly(0.080))
    evidence = finding(found, "host-bound")["evidence"]
    assert evidence[0].startswith("call: cudaMemcpyAsync, which blocks for")
    assert next(op["self_ms"] for op in found["top_ops"] if op["name"] == "cudaMemcpyAsync") > 758.396
    assert "Device -> Pageable" in evidence[1]
    assert "pinned memory" in advice(found)
    assert found["lines"][0]["function"] == "## sparse_data_dist ##"


def test_start_up():
    found = known("torch_hta_simple_add.json.gz")
    assert (found["capture"]["duration_ms"], found["devices"][0]["busy_ms"]) == (near(41_580), exactly(49.758))
    assert (found["bottleneck"], codes(found)) == ("startup", ["startup-bound", "no-steps"])
    assert found["parts"]["startup"] > (24_587 + 5_179 + 4_219) / 41_580
    assert "inside: cudaDeviceGetStreamPriorityRange, for 24.6 s" in found["findings"][0]["evidence"]
    assert "once before you profile" in advice(found)


def test_counter_mode():
    found = known("torch_hta_cupti_counters.json.gz")
    assert (found["bottleneck"], codes(found)) == ("unknown", ["counter-mode", "no-steps"])
    assert "77 kernels" in found["summary"]
    assert "CUPTI" not in advice(found)


def test_a_slow_function_and_a_copy_that_only_waits():
    found = known("torch_h100_timesformer.json.gz")
    assert (found["steps"]["mean_ms"], found["devices"][0]["busy_ms"]) == (near(382.5), exactly(158.433))
    line = found["lines"][0]
    assert line["file"].endswith("video_classification.py")
    assert (line["line"], line["function"], line["gpu_idle_ms"]) == (129, "preprocess", near(217.474))
    assert ("`preprocess`" in found["summary"], "`preprocess`" in advice(found)) == (True, True)
    assert (codes(found), "Memcpy" in str(found["findings"])) == (["host-bound"], False)


def test_a_model_that_is_in_bfloat16_already():
    found = known("torch_h100_qwen.json.gz")
    assert (found["devices"][0]["compute_ms"], found["parts"]["device"]) == (exactly(45.433), near(0.915))
    assert (found["bottleneck"], found["kernels"]["precision"]) == ("device", "bfloat16")
    assert not [word for word in ("float16", "precision") if word in advice(found)]


@pytest.mark.parametrize(("name", "kernels", "exposed"), [("before", 535.20, 25.400), ("after", 488.84, 33.740)])
def test_nsight(name, kernels, exposed):
    found = known(f"nsys_mfu_2gpu_{name}.sqlite")
    compute, communication, alone = map(sum, zip(*map(times, found["devices"]), strict=True))
    assert (compute + communication, alone) == pytest.approx((kernels, exposed), abs=0.02)
    assert (found["bottleneck"], "float16" in advice(found)) == ("device", False)


def test_two_windows_give_no_speedup():
    before, after = (ipygpu.load_profile(path_of(f"nsys_mfu_2gpu_{name}.sqlite")) for name in ("before", "after"))
    assert [gpu["busy_ms"] for gpu in before.to_dict()["devices"]] == exactly([273.818, 267.276])
    assert after.compare(before).speedup is None


@pytest.mark.parametrize("name", ["vanilla", "liger"])
def test_a_memory_snapshot_is_named(name):
    with pytest.raises(ipygpu.IpygpuError, match=r"memory snapshot.*`%gpumem PATH`.*`ipygpu memory PATH`"):
        ipygpu.load_profile(path_of(f"mem_ce_{name}.pickle"))
