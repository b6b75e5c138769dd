"""The account of each GPU and the report's advice, with PyTorch's real allocator on the CUDA runtime stand-in."""

import pytest

from tests.gpumem.checks import MIB
from tests.support.lab import codes
from tests.support.runtime import Machine, runtime_lab  # noqa: F401 - a fixture

pytestmark = [pytest.mark.truth, pytest.mark.timeout(600)]

IMPORTS = """
import torch
def take(mib, gpu=0): return torch.empty(int(mib * 2**20), dtype=torch.uint8, device=gpu)
"""
REPORT = "%gpumem --budget 30"
CONTEXT = 300
HOST_PIDS = 2**23  # above any PID that Linux gives
# The kernel sees them in the other order, so its cuda:0 is GPU 1.
SMALL, LARGE = 2048, 4096


@pytest.fixture(scope="module")
def machine(runtime_lab):  # noqa: F811
    return Machine(runtime_lab, SMALL, LARGE)


@pytest.fixture(scope="module")
def shared(machine):
    return machine.kernel(CUDA_VISIBLE_DEVICES="1,0")


@pytest.fixture
def kernel(shared, machine):
    """It holds only its context on cuda:0, and perhaps one on cuda:1."""
    machine.set()
    shared.run("%reset -f")
    shared.run(IMPORTS + "take(1); torch._C._cuda_clearCublasWorkspaces()\n%gpumem --free --budget 30")
    return shared


def parts(report, gpu=1):
    return [(part["kind"], part["bytes"] and part["bytes"] / MIB) for part in report["devices"][gpu]["parts"]]


def free_mib(kernel, gpu=0):
    return kernel.value(f"torch.cuda.mem_get_info({gpu})[0]") / MIB


def test_the_whole_account(kernel, machine):
    machine.set(used_mib=50)
    kernel.run("model = take(600); torch.hidden = take(100); take(500);")
    kernel.run("iter([take(200)])")  # an output that does not print its tensor
    with machine.hold(1000, gpu=1) as other:
        report, text, free = kernel.json(REPORT), kernel.run(REPORT).text, free_mib(kernel)
    kernel.run("del torch.hidden")
    assert parts(report) == [
        ("tensors", 800),
        ("unnamed", 100),
        ("reserved", 300),
        ("overhead", CONTEXT),
        ("process", 1000),
        ("unattributed", 50),
        ("free", free),
    ]
    assert report["summary"].startswith("This kernel holds 1.5 GiB of GPU 1's 4.0 GiB.")
    assert f"({other.pid}) 1000 MiB" in text
    assert codes(report) == ["hidden-holders"]
    assert "process" not in dict(parts(kernel.json(REPORT)))


def test_a_training_step_agrees_with_the_allocators_own_figures(kernel):
    kernel.run("""
model = torch.nn.TransformerEncoderLayer(100, 4).cuda()
adam = torch.optim.Adam(model.parameters())
model(torch.ones(33, 7, 100, device="cuda")).sum().backward()
adam.step()""")
    found = {part["kind"]: part["bytes"] for part in kernel.json(REPORT)["devices"][1]["parts"]}
    weights = kernel.value("sum(weight.nbytes for weight in model.parameters())")
    allocated, reserved = kernel.value("[torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]")
    assert found["tensors"] == 4 * weights  # with the gradients, and Adam's two averages
    assert (found["tensors"] + found["unnamed"], found["reserved"]) == (allocated, reserved - allocated)
    assert (found["overhead"], sum(found.values())) == (CONTEXT * MIB, LARGE * MIB)


def test_each_gpu_has_its_own_account_whatever_cudas_order(kernel, machine):
    kernel.run("first, second = take(700), take(200, 1)")
    with machine.hold(400, gpu=0):
        report = kernel.json(REPORT)
    assert [(gpu["index"], gpu["device"], gpu["memory_total"] / MIB) for gpu in report["devices"]] == [
        ("0", "cuda:1", SMALL),
        ("1", "cuda:0", LARGE),
    ]
    assert parts(report, 0)[:4] == [("tensors", 200), ("reserved", 0), ("overhead", CONTEXT), ("process", 400)]
    assert parts(report, 1)[:3] == [("tensors", 700), ("reserved", 0), ("overhead", CONTEXT)]
    assert report["summary"] == "This kernel holds 1000 MiB of GPU 1's 4.0 GiB. Tensors take 700 MiB, all in first."


def test_a_worker_is_said_to_be_this_kernels(kernel):
    kernel.run("""
import subprocess, sys
code = "import ctypes; ctypes.CDLL(None).cudaSetDevice(0); print(flush=True); input()"
with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
    worker.stdout.readline()
    found = __import__("ipygpu").memory(budget=30).to_dict()
    worker.kill()""")
    (worker,) = [part for part in kernel.value("found")["devices"][1]["parts"] if part["kind"] == "process"]
    assert worker["name"].endswith(f"({kernel.value('worker.pid')}, started by this kernel)")


# The kernel has reserved 1000 MiB. The other process holds so many MiB, and the account then ends with these parts.
IN_A_CONTAINER = {
    "alone": (None, [("overhead", CONTEXT)]),
    "beside a smaller one": (900, [("overhead", CONTEXT), ("process", 900)]),
    "beside one that could be it": (1100, [("overhead", None), ("unattributed", CONTEXT + 1100)]),
}


@pytest.mark.parametrize("case", IN_A_CONTAINER)
def test_in_a_container_this_kernel_is_not_taken_for_another_process(kernel, machine, case):
    other, rest = IN_A_CONTAINER[case]
    machine.set(pid_offset=HOST_PIDS, procs=f"{HOST_PIDS}:{other}" if other else "")
    kernel.run("x = take(1000)")
    assert parts(kernel.json(REPORT)) == [("tensors", 1000), ("reserved", 0), *rest, ("free", free_mib(kernel))]


@pytest.mark.parametrize(
    ("scenario", "listed"),
    [({"no_sizes": 1}, [("process", None)]), ({"unlisted": 1}, []), ({"notsupported": "procs"}, [])],
    ids=["no sizes", "no processes", "refused"],
)
def test_what_the_driver_does_not_tell_is_unknown(kernel, machine, scenario, listed):
    machine.set(**scenario)
    kernel.run("x = take(1000)")
    with machine.hold(500, gpu=1):
        report = kernel.json(REPORT)
    assert parts(report)[2:-1] == [("overhead", None), *listed, ("unattributed", CONTEXT + 500)]
    assert report["summary"].startswith("This kernel holds at least 1000 MiB of GPU 1's 4.0 GiB.")


@pytest.mark.follows("reserve-unused")
def test_free_gives_an_unused_reserve_to_another_process(kernel, machine):
    kernel.run("x = take(100); take(3000);")
    (finding,) = kernel.json(REPORT)["findings"]
    assert finding["code"] == "reserve-unused"
    with pytest.raises(AssertionError, match="no room"):
        machine.hold(3000, gpu=1)
    report = kernel.json(finding["fix"]["commands"][0])
    assert (report["summary"], report["findings"]) == ("No tensors were released, and the GPU got 2.9 GiB back.", [])
    machine.hold(3000, gpu=1).end()


@pytest.mark.follows("reserve-unused")
@pytest.mark.parametrize(
    ("work", "first", "least"),
    [
        ("take(3000); x = take(12)", "", 2980),
        ("take(3000); x = torch.ones(8, 8).cuda(); y = x @ x", "", 2900),
        ("take(1000); x = take(12); take(2000);", "", 2000),
        ("graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): take(3000).add_(1)", "del graph", 3000),
    ],
    ids=["beside a tensor", "beside a workspace", "partly beside a tensor", "in a graph's pool"],
)
def test_the_advice_returns_a_reserve_that_is_not_simply_cached(kernel, work, first, least):
    kernel.run(work)
    (finding,) = kernel.json(REPORT)["findings"]
    before = free_mib(kernel)
    assert ("delete those graphs" in finding["fix"]["text"]) == bool(first)
    for line in (first, *finding["fix"]["commands"]):
        kernel.run(line)
    assert free_mib(kernel) - before >= least
    assert kernel.json(REPORT)["findings"] == []


@pytest.mark.follows("hidden-holders")
def test_free_says_what_the_driver_got_from_each_gpu(kernel):
    kernel.run("def step():\n  batch, other, loss = take(1024), take(200, 1), torch.ones(1); take(512); 1 / 0")
    kernel.run("step()", ok=False)
    (finding,) = kernel.json(REPORT)["findings"]
    assert [line.split(":")[0] for line in finding["evidence"]] == ["on cuda", "on cuda"]  # not the loss, of 4 B
    before = free_mib(kernel), free_mib(kernel, 1)
    report = kernel.json(f"{finding['fix']['commands'][0]} --budget 30")
    on_gpus = [(gpu["released"] / MIB, gpu["returned"] / MIB, gpu["reason"]) for gpu in report["freed"]["devices"][:2]]
    assert on_gpus == [(1024, 1536, None), (200, 200, None)]
    assert (free_mib(kernel) - before[0], free_mib(kernel, 1) - before[1]) == (1536, 200)
    assert report["summary"] == "Released 1.2 GiB of tensors, and the GPU got 1.7 GiB back."


def test_a_peak_counter_that_the_cell_reset_is_still_used(kernel):
    kernel.run("""
from ipygpu.gpumem.tracking.meters import UsageSampler
take(2000)
sampler = UsageSampler()
sampler.begin()
torch.cuda.reset_peak_memory_stats()
take(600)
usage = sampler.finish()[0]
sampler.close()""")
    peak, is_sampled = kernel.value("[usage.peak, usage.peak_is_sampled]")
    assert (peak / MIB, is_sampled) == (600, True)


def test_looking_and_freeing_make_no_context(machine):
    def look():
        kernel.run("%%gpumem\npass")
        kernel.run("%gpumem --free")
        return kernel.json(REPORT)

    def in_use(report):
        return [any(part["kind"] == "overhead" for part in gpu["parts"]) for gpu in report["devices"]]

    machine.set()
    kernel = machine.kernel()
    kernel.run(IMPORTS)
    assert (in_use(look()), kernel.value("torch.cuda.is_initialized()")) == ([False, False], False)
    kernel.run("torch.cuda.init()")
    assert in_use(look()) == [False, False]
    kernel.run("x = take(100, 1); take(200, 1);")
    report = look()
    assert (in_use(report), parts(report)[:2]) == ([False, True], [("tensors", 100), ("reserved", 0)])
    assert kernel.value("[torch._C._cuda_hasPrimaryContext(0), torch.cuda.current_device()]") == [False, 0]
    assert "GPUs that this kernel is not using" in kernel.run(REPORT).text
    kernel.stop()


def test_in_a_container_a_context_with_no_tensors_is_not_another_process(runtime_lab):  # noqa: F811
    machine = Machine(runtime_lab, SMALL, LARGE, pid_offset=HOST_PIDS)
    kernel = machine.kernel()
    kernel.run("import ctypes; ctypes.CDLL(None).cudaSetDevice(1)")
    with machine.hold(500, gpu=0):
        report = kernel.json(REPORT)
    assert (parts(report, 0)[0], parts(report, 1)[0]) == (("process", 500), ("overhead", CONTEXT))
    assert report["summary"].startswith("This kernel holds 300 MiB of GPU 1's 4.0 GiB")
    kernel.stop()


@pytest.mark.follows("fragmentation")
def test_expandable_segments_end_a_failure_from_fragmentation(runtime_lab):  # noqa: F811
    work = IMPORTS + "take(1500); kept = [take(100) for _ in range(14)][::2]; x = take(600)"
    kernel = Machine(runtime_lab, SMALL).kernel()
    cell = kernel.run(work, ok=False)
    command = cell.displays[-1]["text/plain"].partition("Fix:")[2].splitlines()
    (setting,) = [line.strip() for line in command if "expandable_segments:True" in line]
    assert "[fragmentation]" in cell.text
    kernel.restart()
    kernel.run(setting)
    kernel.run(work)
    kernel.stop()
