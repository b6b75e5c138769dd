"""The rules of the CUDA runtime stand-in that the other tests rely on, as real PyTorch meets them."""

import pytest

from tests.support.runtime import Machine, runtime_lab  # noqa: F401 - a fixture

pytestmark = [pytest.mark.truth, pytest.mark.timeout(600)]

MIB = 2**20


@pytest.fixture(scope="module")
def machine(runtime_lab):  # noqa: F811
    return Machine(runtime_lab, 1024, 2048, copy_all=1)


@pytest.fixture(scope="module")
def started(machine):
    kernel = machine.kernel(CUDA_VISIBLE_DEVICES="1,0")
    kernel.run("import torch\nfree = lambda gpu=0: torch.cuda.mem_get_info(gpu)[0] >> 20")
    return kernel


@pytest.fixture
def kernel(started, machine):
    yield started
    machine.set()
    started.run("x = y = graph = None; torch.cuda.empty_cache()")


def test_reordered_gpus_keep_their_sizes_and_uuids(kernel):
    facts = "[(p.total_memory >> 20, str(p.uuid)[:2]) for p in map(torch.cuda.get_device_properties, (0, 1))]"
    assert kernel.value(facts) == [[2048, "a1"], [1024, "a0"]]


def test_a_context_takes_memory_and_cannot_be_made_on_a_full_gpu(kernel, machine):
    with machine.hold(gpu=0):
        assert "CUDA error: out of memory" in kernel.run("torch.empty(1, device='cuda:1')", ok=False).reply["evalue"]
    assert kernel.value("[torch._C._cuda_hasPrimaryContext(1), free(1)]") == [False, 1024 - 300]


def test_another_process_holds_its_memory_until_it_is_killed(kernel, machine):
    allocate = f"x = torch.empty({1000 * MIB}, dtype=torch.uint8, device='cuda')"
    with machine.hold(900, gpu=1) as other:
        assert kernel.value("free()") == 2048 - 300 - 900
        message = kernel.run(allocate, ok=False).reply["evalue"]
    assert f"Process {other.pid} has 900.00 MiB memory in use" in message
    assert "this process has 300.00 MiB memory in use" in message
    kernel.run(allocate)


@pytest.mark.parametrize("taken", [{"used_mib": 500}, {"procs": "7:200,8:300"}, {"reserved_mib": 500}])
def test_what_the_scenario_says_is_taken_counts(kernel, machine, taken):
    machine.set(**taken)
    assert kernel.value("free()") == 2048 - 300 - 500


def test_every_byte_is_copied_and_none_outlives_its_block(kernel):
    kernel.run(f"host = torch.randn({10 * MIB}); x = host.pin_memory().cuda().clone()")
    assert kernel.value("[torch.equal(x.cpu(), host), host.is_pinned(), host.pin_memory().is_pinned()]") == [
        True,
        False,
        True,
    ]
    kernel.run("del x; torch.cuda.empty_cache()")
    assert not kernel.value("torch.empty_like(host, device='cuda').cpu().any().item()")


def test_a_captured_graph_has_a_private_pool(kernel):
    kernel.run(
        "x, graph = torch.ones(5, device='cuda'), torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): y = x * 2"
    )
    assert kernel.value("len({segment['segment_pool_id'] for segment in torch.cuda.memory_snapshot()})") == 2


def test_expandable_segments_join_the_gaps_between_tensors(machine):
    kernel = machine.kernel(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True", CUDA_VISIBLE_DEVICES="1")
    kernel.run("import torch\ndef take(mib): return torch.empty(mib << 20, dtype=torch.uint8, device='cuda')")
    kernel.run("take(1200); kept = [take(100) for _ in range(12)][::2]; x = take(600)")
    assert kernel.value("all(segment['is_expandable'] for segment in torch.cuda.memory_snapshot())")
    assert "out of memory" in kernel.run("take(600)", ok=False).reply["evalue"]
    kernel.stop()
