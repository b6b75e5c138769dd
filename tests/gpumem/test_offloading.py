"""`--offload` and `--restore` over PyTorch's real allocator. Each case runs on the stand-in and on a real GPU.

The stand-in's kernels do nothing, so the values are made on the host, and are compared byte for byte there.
"""

import importlib.util
import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from ipygpu.frameworks.base.memory import Pool
from ipygpu.gpumem.offloading.result import Transfer
from ipygpu.gpumem.state import MemoryState
from ipygpu.gpumem.tensors.tensor_scan import TensorScan
from ipygpu.system import memory
from tests.support import layouts, needs
from tests.support.runtime import Machine, runtime_lab  # noqa: F401 - a fixture

pytestmark = pytest.mark.timeout(600)
MIB = 2**20
CGROUPS = [
    ("0::", "memory.max", "anon {}\nfile 300\nshmem 50\n"),
    ("4:memory:", "memory.limit_in_bytes", "rss 1\nshmem 2\ntotal_rss {}\ntotal_shmem 50\n"),
]

HELPERS = """
import gc, hashlib, signal, sys, warnings, weakref
import torch, ipygpu
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
warnings.simplefilter("ignore")

def random(mib, device="cuda"):
    return torch.randn(int(mib * 2**18)).to(device)

def describe(*tensors):
    "All that must survive, with the place of the first tensor that shares each one's storage."
    found, first = [], {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        digest = hashlib.sha1(torch.empty(0, dtype=torch.uint8).set_(storage.cpu().clone()).numpy()).hexdigest()
        version = None if tensor.is_inference() else tensor._version
        layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.is_conj(), tensor.is_neg()
        flags = id(tensor), type(tensor), version, tensor.requires_grad, tensor.is_leaf
        found.append((digest, first.setdefault(storage._cdata, len(found)), layout, flags))
    return found

def where(*tensors):
    return sorted({str(tensor.device) for tensor in tensors})
"""
TRAINED = """
model = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1024)).cuda()
model[2].weight = model[0].weight
model.register_buffer("scale", random(1))
optimizer, x = torch.optim.Adam(model.parameters()), random(1).view(-1, 1024)

def step():
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

def everything():
    state = [own[name] for own in optimizer.state.values() for name in ("exp_avg", "exp_avg_sq")]
    return [*model.parameters(), *(p.grad for p in model.parameters()), *state, model.scale, x]

step()
for tensor in everything():
    tensor.data.copy_(torch.rand(tensor.shape))
del tensor
"""
_FILL = """
import sys, torch
held, size = [], 2**32
while size >= 2**21:
    try:
        held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except torch.cuda.OutOfMemoryError:
        size //= 2
print(sum(map(len, held)), flush=True)
input()
"""


class Place:
    """A kernel with PyTorch, and a way to start other processes on the same GPUs."""

    def __init__(self, lab, name, **variables):
        self.lab, self.variables = lab, variables
        self.python = json.loads((lab.kernels / name / "kernel.json").read_text())["argv"][0]
        self.kernel = lab.kernel(name, **variables)
        self.kernel.run(f"%load_ext ipygpu\n{HELPERS}")

    def script(self, code, *wrapper):
        done = self.lab.run(*wrapper, self.python, "-c", HELPERS + code, **self.variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    @contextmanager
    def filled(self):
        """Gives the PID of a process that has taken all the free memory."""
        process = self.lab.start(self.python, "-c", _FILL, **self.variables)
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process.pid
        finally:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def stand_in(runtime_lab):  # noqa: F811
    place = Place(runtime_lab, "torch", **Machine(runtime_lab, 2048, 1024, copy_all=1).variables)
    place.kernel.run("torch.backends.cudnn.enabled = False")
    return place


@pytest.fixture(params=[pytest.param("stand-in", marks=pytest.mark.truth), pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "stand-in":
        shared = request.getfixturevalue("stand_in")
        yield shared
        shared.kernel.run("%gpumem --restore\n%gpumem --free\n%reset -f")
        shared.kernel.run(HELPERS)
        return
    lab = request.getfixturevalue("gpu_lab")
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    real = Place(lab, "gpu")
    if not real.kernel.value("torch.cuda.is_available()"):
        pytest.skip("needs a build of torch that sees the GPU")
    yield real


@pytest.fixture
def kernel(place):
    return place.kernel


def left(result):
    return {holding["name"]: holding["reason"] for holding in result["left"]}


def notes(cell):
    return [" ".join(display["text/plain"].split()) for display in cell.displays]


def round_trip(kernel, tensors):
    kernel.run(f"before = describe(*{tensors})")
    result = kernel.json("%gpumem --offload")
    assert kernel.value(f"[where(*{tensors}), describe(*{tensors}) == before]") == [["cpu"], True]
    assert (result["left"], kernel.value("torch.cuda.memory_reserved()")) == ([], 0)
    assert kernel.json("%gpumem --restore")["bytes"] == result["bytes"]
    assert kernel.value(f"[where(*{tensors}), describe(*{tensors}) == before]") == [["cuda:0"], True]
    return result


def test_a_model_in_training_survives_and_the_driver_gets_its_memory(kernel):
    kernel.run(f"{TRAINED}\nlarge = random(64); calls = []; model[0].weight.register_hook(lambda _: calls.append(1));")
    reserved = kernel.value("torch.cuda.memory_reserved()")
    result = round_trip(kernel, "[*everything(), large]")
    moved = {holding["name"]: holding["bytes"] for holding in result["moved"]}
    weights = 4 * MIB + 2 * 4096
    assert moved == {"large": 64 * MIB, "model": 2 * weights + MIB, "optimizer": 2 * weights, "x": MIB}
    assert result["devices"][0]["returned"] == reserved
    assert result["devices"][0]["kept"] == result["devices"][0]["context"]
    kernel.run("step()")
    assert kernel.value("[calls, [int(own['step']) for own in optimizer.state.values()]]") == [[1], [2, 2, 2]]


def test_every_kind_of_view_keeps_its_layout_and_its_sharing(kernel):
    kernel.run("""
class Marked(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *_, **__):
        raise AssertionError("the user's code ran")
base, waves = random(1), torch.randn(64, dtype=torch.cfloat).cuda()
base[:4].copy_(torch.ones(4))  # its version is now 1
with torch.inference_mode():
    inferred = random(1)
lstm = nn.LSTM(8, 8, 2).cuda()
script = torch.jit.script(nn.Sequential(nn.Linear(8, 8), nn.LSTM(8, 8)).cuda())
compiled = torch.compile(nn.Linear(8, 8).cuda(), backend="eager")
with torch.cuda.stream(torch.cuda.Stream()):
    streamed = random(2)
tensors = [
    base, base[5::3], base.view(512, 512).t(), base[:1].expand(9), base.view(torch.int16)[1:], base.detach(), base[7:7],
    base.view(8, 32, 32, 32).permute(0, 3, 1, 2), inferred, inferred[3:],
    waves, waves.conj().detach(), waves.conj().imag.detach(),
    streamed, *lstm.parameters(), *script.parameters(), *compiled.parameters(),
]
torch.cuda.synchronize()
""")
    kernel.run("marked = torch.Tensor._make_subclass(Marked, base)")
    round_trip(kernel, "tensors")
    kernel.run("with torch._C.DisableTorchFunction(): assert marked.data_ptr() == base.data_ptr()")
    kernel.run("for module in (lstm, script, compiled): module(torch.ones(3, 8, device='cuda'))")


def test_a_sparse_tensor_moves_with_its_parts(kernel):
    kernel.run("""
dense = torch.randn(64, 64).relu()
sparse = dense.to_sparse().cuda()
embedding = nn.Embedding(64, 64, sparse=True).cuda()
embedding.weight.grad = dense.to_sparse(1).cuda()
values = sparse.values()
""")
    check = "[torch.equal(tensor.cpu().to_dense(), dense) for tensor in (sparse, embedding.weight.grad)]"
    round_trip(kernel, "[values]")
    assert kernel.value(check) == [True, True]
    assert kernel.value("[sparse.is_coalesced(), sparse.values().data_ptr() == values.data_ptr()]") == [True, True]


def test_a_live_graph_moves_and_backward_waits_for_the_restore(kernel):
    kernel.run(f"""{TRAINED}
class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.save_for_backward(value * 2)
        return value * 2
    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]
optimizer.zero_grad()
loss = Twice.apply(model(x)).exp().sum()
saved = lambda: [loss.grad_fn.next_functions[0][0]._saved_result.cpu().view(torch.int32)]
first = saved()[0].detach()
""")
    assert kernel.json("%gpumem --offload")["left"] == []
    assert kernel.value("torch.cuda.memory_reserved()") == 0
    assert "%gpumem --restore" in kernel.run("loss.backward()", ok=False).reply["evalue"]
    kernel.run("%gpumem --restore")
    kernel.run("assert torch.equal(saved()[0], first)\nloss.backward()\noptimizer.step();")
    assert kernel.value("where(*everything())") == ["cuda:0"]


def test_what_is_done_to_offloaded_tensors_is_kept(kernel):
    kernel.run(TRAINED)
    kernel.run("optimizer.state.clear(); optimizer.zero_grad()\n%gpumem --offload")
    kernel.run("""
print(model[0].weight)
step()  # it makes gradients and optimizer state on the CPU
torch.save(model.state_dict(), "saved.pt")
row, names, array, exported = x[3], model.state_dict(), x.numpy(), torch.from_dlpack(model.scale)
row += 1
fresh = random(1)
before, values = describe(*everything(), row, *names.values()), [array.copy(), exported.clone()]
""")
    restored = kernel.run("%gpumem --restore").text
    assert "A copy of 2 MiB stays in RAM" in restored
    kernel.run("""
assert where(*everything(), row, *names.values(), fresh) == ["cuda:0"]
assert describe(*everything(), row, *names.values()) == before
assert torch.equal(torch.load("saved.pt")["0.weight"], model[0].weight.cpu())
noise = [torch.ones(2**18) for _ in range(20)]
assert (array == values[0]).all() and torch.equal(exported, values[1])
""")
    kernel.run("step()")


def test_a_graph_that_was_built_on_the_cpu_can_not_leave_gradients_there(kernel):
    kernel.run("weight = random(1).requires_grad_()\n%gpumem --offload\nloss = (weight + 1).sum()\n%gpumem --restore")
    assert "Run the forward pass again" in kernel.run("loss.backward()", ok=False).reply["evalue"]
    kernel.run("assert weight.grad is None; (weight + 1).sum().backward(); assert weight.grad.is_cuda")


def test_tensors_that_were_replaced_in_ram_return_too(kernel):
    kernel.run("model = nn.BatchNorm1d(2**16).cuda()\n%gpumem --offload")
    kernel.run("del model.num_batches_tracked; model.double();")
    assert "2 MiB of tensors are offloaded" in notes(kernel.run("pass"))[0]
    kernel.run("%gpumem --restore")
    assert kernel.value("where(*model.parameters(), *model.buffers())") == ["cuda:0"]


def test_hidden_holders_move_and_no_copy_in_ram_outlives_its_tensor(kernel):
    kernel.run("sys.cached = random(2); kept, deleted = random(4), random(8)")
    kernel.run("class Shown(list): __repr__ = lambda self: ''\nShown([random(16)])")
    kernel.run("def fail(local): raise KeyError\nfail(random(32))", ok=False)
    result = kernel.json("%gpumem --offload")
    names = [str(holding["name"]).partition("[")[0] for holding in result["moved"]]
    assert names == ["the last traceback", "Out", "deleted", "kept", "None"]
    kernel.run("copies = [StorageWeakRef(tensor.untyped_storage()) for tensor in (kept, deleted)]; del deleted")
    assert kernel.value("[copy.expired() for copy in copies]") == [False, True]
    assert kernel.json("%gpumem --restore")["bytes"] == 54 * MIB
    assert kernel.value("[copies[0].expired(), sys.__dict__.pop('cached').is_cuda]") == [True, True]


def test_cells_say_so_until_nothing_is_offloaded(kernel):
    line = "i ipygpu: 4 MiB of tensors are offloaded to RAM. %gpumem --restore returns them."
    assert "nothing to offload" in kernel.run("%gpumem --offload").text
    assert "nothing to restore" in kernel.run("%gpumem --restore").text
    kernel.run("first = random(4)")
    assert "This kernel keeps its CUDA context" in kernel.run("%gpumem --offload").text
    assert "4 MiB of tensors are offloaded already" in kernel.run("%gpumem --offload").text
    assert notes(kernel.run("%gpumem"))[0] == line
    assert notes(kernel.run("{}['device']", ok=False)) == [line]
    failed = kernel.run("second = random(4); first + second", ok=False)
    assert any("Run %gpumem --restore, and then this cell again" in note for note in notes(failed))
    assert kernel.json("%gpumem --offload")["offloaded"] == 8 * MIB
    kernel.run("%unload_ext ipygpu\n%load_ext ipygpu")
    assert len(notes(kernel.run("%gpumem --restore"))) == 1
    assert notes(kernel.run("first + second;")) == []
    kernel.run("%gpumem --free\n%gpumem --offload\n%reset -f")
    assert notes(kernel.run("pass")) == []


def test_a_cuda_graph_keeps_everything_in_place(kernel):
    kernel.run("x, graph = random(4), torch.cuda.CUDAGraph()")
    round_trip(kernel, "[x]")
    kernel.run("with torch.cuda.graph(graph): y = x * 2\naddress = x.data_ptr()")
    result = kernel.json("%gpumem --offload")
    assert (result["bytes"], left(result)["x"], left(result)["y"]) == (0, "cuda-graph", "cuda-graph")
    kernel.run("assert x.data_ptr() == address; graph.replay(); torch.cuda.synchronize(); del graph")
    assert kernel.json("%gpumem --offload")["bytes"] == 8 * MIB


def test_memory_that_something_else_points_to_stays_and_is_named(kernel):
    kernel.run("""
class Array:
    "Like CuPy's: a bare address, and a reference to what owns it."
    def __init__(self, owner): self.owner, self.__cuda_array_interface__ = owner, owner.__cuda_array_interface__
class Lazy:
    def __init__(self, owner): self.interface = owner.__cuda_array_interface__
    __cuda_array_interface__ = property(lambda self: self.interface)
class Wrapper(torch.Tensor):
    __torch_dispatch__ = classmethod(lambda *_, **__: NotImplemented)
exported, source, lent, lazily, stored, hooked, movable = (random(2) for _ in range(7))
capsule, imported, storage = exported.__dlpack__(), torch.from_dlpack(source[8:]), stored.untyped_storage()
arrays = Array(lent[8:]), Lazy(lazily)
accumulator = hooked.requires_grad_().view(-1).grad_fn.next_functions[0][0]
compressed = torch.eye(8).to_sparse_csr().cuda()
nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]).cuda()
wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (4,), device="cuda")
wrapper.inner = random(2)
staying = lambda: [exported, source, imported, lent, lazily, stored, hooked, compressed.values(), wrapper.inner]
addresses = [tensor.data_ptr() for tensor in staying()]
""")
    result = kernel.json("%gpumem --offload")
    assert [holding["name"] for holding in result["moved"]] == ["movable"]
    reasons = left(result)
    assert reasons.pop("nested", None) or reasons.pop(None)
    assert reasons == {
        **dict.fromkeys(("exported", "stored"), "hidden"),
        **dict.fromkeys(("source", "imported", "lent", "lazily"), "shared"),
        **dict.fromkeys(("compressed", "wrapper"), "unsupported"),
        "hooked": "hook",
    }
    codes = {finding["code"] for finding in result["findings"]}
    assert codes == {"left-hidden", "left-shared", "left-unsupported", "left-hook"}
    kernel.run("assert addresses == [tensor.data_ptr() for tensor in staying()]")
    kernel.run("""
del capsule, imported, storage, arrays, accumulator, wrapper
compressed, nested = compressed.cpu(), nested.cpu()
""")
    assert kernel.json("%gpumem --offload")["left"] == []
    assert kernel.value("torch.cuda.memory_reserved()") == 0


def test_ddp_keeps_its_model_and_the_optimizer_waits_for_its_state(kernel):
    kernel.run(f"""{TRAINED}
import os, tempfile, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.FileStore(tempfile.mkdtemp() + "/store", 1), rank=0, world_size=1)
model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
step(); step()
addresses = [p.data_ptr() for p in model.parameters()]
""")
    result = kernel.json("%gpumem --offload")
    assert left(result)["model"] == "distributed"
    assert {holding["name"] for holding in result["moved"]} == {"optimizer", "x"}
    assert "%gpumem --restore" in kernel.run("optimizer.step()", ok=False).reply["evalue"]
    kernel.run("%gpumem --restore\nassert addresses == [p.data_ptr() for p in model.parameters()]\nstep()")
    assert kernel.value("[int(own['step']) for own in optimizer.state.values()]") == [4, 4, 4]
    kernel.run("model = model.module\n%gpumem --free")
    round_trip(kernel, "everything()")
    kernel.run("dist.destroy_process_group()")


def test_a_gpu_that_has_filled_meanwhile_says_who_has_it_and_can_be_tried_again(kernel, place):
    kernel.run(f"{TRAINED}\nlarge = random(64); before = describe(*everything(), large)\n%gpumem --offload")
    with place.filled() as pid:
        message = " ".join(kernel.run("%gpumem --restore", ok=False).stream("stderr").split())
        listed = kernel.json("%gpumem")["devices"]
        assert "has no room for the 82 MiB of offloaded tensors" in message
        assert (str(pid) in message) == any(part["pid"] == pid for device in listed for part in device["parts"])
        assert kernel.value("[where(*everything(), large), torch.cuda.memory_reserved()]") == [["cpu"], 0]
    kernel.run("%gpumem --restore\nassert describe(*everything(), large) == before\nstep()")


def test_a_limit_on_the_kernels_share_is_not_blamed_on_others(kernel):
    kernel.run("x = random(64)\n%gpumem --offload\ntorch.cuda.set_per_process_memory_fraction(1e-5)")
    message = kernel.run("%gpumem --restore", ok=False).stream("stderr")
    kernel.run("torch.cuda.set_per_process_memory_fraction(1.0)\n%gpumem --restore\nassert x.is_cuda")
    assert "a limit on this kernel's share" in message


@pytest.mark.parametrize("action", ["offload", "restore"])
def test_an_interrupt_at_any_stage_loses_nothing(kernel, action):
    """A real signal, or two, at the nth call of a function."""
    kernel.run(f"""{TRAINED}
view = x[1:]
before = describe(*everything(), view)
def interrupt_at(name, number, signals):
    def watch(frame, event, function):
        nonlocal number
        called = function.__name__ if event == "c_call" else frame.f_code.co_name if event == "call" else None
        if called == name and (number := number - 1) == 0:
            sys.setprofile(None)
            for _ in range(signals):
                signal.raise_signal(signal.SIGINT)
    sys.setprofile(watch)
""")
    places = set()
    for point in [("get_objects", 1, 1), ("copy_", 3, 1), ("set_", 4, 2), ("empty_cache", 1, 2)]:
        kernel.run("ipygpu.restore();" if action == "offload" else "ipygpu.offload();")
        message = kernel.run(f"interrupt_at{point}\n%gpumem --{action}", ok=False).stream("stderr")
        devices = kernel.value("where(*everything(), view)")
        assert "Interrupted." in message
        assert ("Nothing is offloaded" in message) == (devices == ["cuda:0"])
        kernel.run("assert describe(*everything(), view) == before")
        places.add(len(devices))
    assert places == {1, 2}
    kernel.run("with torch.inference_mode(): ipygpu.offload(), ipygpu.restore()")
    kernel.run("assert describe(*everything(), view) == before\nstep()")


def test_a_script_checks_the_cgroups_limit_before_it_moves_anything(place):
    """Its own mount namespace shows it a cgroup's files, since making a real one needs root."""
    if subprocess.run([needs.program("unshare", "util-linux"), "-rm", "true"], check=False).returncode:
        pytest.skip("needs `unshare -rm`")
    folder = place.lab.root / "cgroup"
    for group in (folder, folder / "memory"):  # for both versions
        layouts.write(group / "memory.max", str(1024 * MIB))
        layouts.write(group / "memory.stat", f"anon {874 * MIB}\nfile {100 * MIB}\n")
    code = f"""
import json, pathlib
x = random(64)
before = describe(x)
try:
    ipygpu.offload()
except ipygpu.IpygpuError as error:
    refusal = [str(error), *where(x)]
for path in pathlib.Path({str(folder)!r}).rglob("memory.max"):
    path.write_text(str(2**31))
text = repr(ipygpu.offload())
print(json.dumps([*refusal, text, ipygpu.restore().bytes, describe(x) == before]))
"""
    mounted = "unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', folder
    message, device, text, restored, is_same = place.script(code, *mounted)
    assert "only 150 MiB is free under this container's or job's limit of 1.0 GiB" in message
    assert "x (64 MiB)" in message
    assert "Run ipygpu.restore() before you go on" in text
    assert (device, restored, is_same) == ("cuda:0", 64 * MIB, True)


def test_each_tensor_returns_to_its_own_gpu_and_an_unused_one_gets_no_context(place):
    if place.kernel.value("torch.cuda.device_count()") < 2:
        pytest.skip("needs two GPUs")
    assert place.script("""
import json
ipygpu.offload(), ipygpu.restore()
found = [torch.cuda.is_initialized()]
second = random(4, "cuda:1")
ipygpu.offload(), ipygpu.restore()
found.append(torch._C._cuda_hasPrimaryContext(0))
first = random(8, "cuda:0")
before = describe(first, second)
found.append([[device.device, device.moved >> 20] for device in ipygpu.offload().devices])
ipygpu.restore()
print(json.dumps([*found, where(first), where(second), describe(first, second) == before]))
""") == [False, False, [["cuda:0", 8], ["cuda:1", 4]], ["cuda:0"], ["cuda:1"], True]


def test_fsdp_ipc_and_pools_stay_and_a_failed_allocation_in_ram_loses_nothing(place):
    reasons, message, devices, is_same = place.script("""
import json, os, resource, tempfile, psutil, torch.distributed as dist
from torch.distributed import fsdp
from torch.multiprocessing.reductions import reduce_tensor
first, second = random(256), random(256)
before = describe(first, second)
ipygpu.offload(), ipygpu.restore()
usual = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 400 * 2**20, usual[1]))
try:
    ipygpu.offload()
except ipygpu.IpygpuError as error:
    failure = [str(error), where(first, second)]
resource.setrlimit(resource.RLIMIT_AS, usual)
ipygpu.restore()
failure.append(describe(first, second) == before)
del first, second

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.FileStore(tempfile.mkdtemp() + "/store", 1), rank=0, world_size=1)
flat, sent = fsdp.FullyShardedDataParallel(nn.Linear(8, 8).cuda()), random(2)
reduce_tensor(sent)
if hasattr(fsdp, "fully_shard"):
    sharded, pool = fsdp.fully_shard(nn.Linear(8, 8).cuda()), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        pooled = random(2)
print(json.dumps([{holding.name: holding.reason for holding in ipygpu.offload().left}, *failure]))
""")
    newer = {"sharded": "distributed", "pooled": "memory-pool"} if "sharded" in reasons else {}
    assert reasons == {"flat": "distributed", "sent": "shared", **newer}
    assert "256 MiB of tensors are in RAM" in message
    assert (devices, is_same) == (["cpu", "cuda:0"], True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("framework", "work"), [("tensorflow", "tensorflow.ones([9])"), ("jax", "jax.numpy.ones(9).block_until_ready()")]
)
def test_a_pool_that_only_a_restart_frees_is_explained(gpu_lab, framework, work):
    if importlib.util.find_spec(framework) is None:
        pytest.skip(f"needs {framework}")
    kernel = gpu_lab.kernel("gpu")
    kernel.run(f"%load_ext ipygpu\nimport {framework}\nx = {work}")
    if not any(holder["device"].startswith("cuda") for holder in kernel.json("%gpumem")["holders"]):
        pytest.skip(f"needs a build of {framework} that sees the GPU")
    findings = kernel.json("%gpumem --offload")["findings"]
    assert {(finding["code"], finding["framework"]) for finding in findings} == {("pool-kept", framework)}


def test_only_an_allocator_that_keeps_its_pool_calls_for_a_restart():
    """The runtime stand-in can't run TensorFlow or JAX, so their figures are written by hand."""
    pools = tuple(Pool(framework, "cuda:0", MIB, reserved=64 * MIB) for framework in ("torch", "tensorflow", "jax"))
    findings = Transfer("offload", (), MemoryState(TensorScan((), 1), pools=pools)).findings
    assert [finding.framework for finding in findings] == ["tensorflow", "jax"]
    assert all("Only a restart" in finding.fix.text for finding in findings)


@pytest.mark.parametrize(("membership", "limit", "stat"), CGROUPS)
def test_a_parent_group_that_others_have_filled_leaves_the_least_room(tmp_path, membership, limit, stat):
    top = tmp_path / "sys/fs/cgroup" / membership.split(":")[1]
    for group, size, used in [("jobs", 9000, 8500), ("jobs/mine", 2000, 100)]:
        layouts.write(top / group / limit, str(size))
        layouts.write(top / group / "memory.stat", stat.format(used))
    layouts.write(tmp_path / "proc/self/cgroup", f"{membership}/jobs/mine\n")
    assert memory.room(str(tmp_path)) == (450, 9000)


def test_with_no_gpu_it_says_so(lab):
    code = "import ipygpu; print(ipygpu.offload().summary, ipygpu.restore().summary)"
    done = lab.run(sys.executable, "-c", code, STANDIN="count=0")
    assert done.stdout.split(". ") == [
        "There is nothing to offload, because no GPU was found",
        "Nothing is offloaded, so there is nothing to restore.\n",
    ]
