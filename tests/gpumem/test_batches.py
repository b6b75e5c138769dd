"""`max_batch` over PyTorch's real allocator, on the runtime stand-in. The judge is the loop that follows it."""

import pytest

from tests.gpumem.batch_models import IMPORTS, MODELS, TRAINING
from tests.support.runtime import Machine, runtime_lab  # noqa: F401 - a fixture

INSTALLS = "torch"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]
MIB = 2**20
MLP = MODELS["MLP"] + TRAINING
FIND = "fit = ipygpu.max_batch(step, model, optimizer)"
BYTES = "def fill(size, device='cuda'):\n    return torch.empty(size, dtype=torch.uint8, device=device)\n"
IN_USE = "[torch.cuda.memory_stats()['requested_bytes.all.current'], torch.cuda.memory_reserved()]"


@pytest.fixture(scope="module")
def machine(runtime_lab):  # noqa: F811
    return Machine(runtime_lab, 4096, 1024)


def start(machine, **variables):
    kernel = machine.kernel(**variables)
    kernel.run(f"%config InteractiveShell.ast_node_interactivity = 'none'\n{IMPORTS}{BYTES}")
    kernel.run("torch.backends.cudnn.enabled = False")
    return kernel


@pytest.fixture(scope="module")
def shared(machine):
    kernel = start(machine)
    # cuBLAS takes its workspaces now. Freezing what the imports made keeps each later collection short.
    kernel.run(MLP + "step(2)\ndel model, optimizer, hidden\ngc.collect()\ngc.freeze()")
    return kernel


@pytest.fixture
def kernel(shared):
    shared.run("%reset -f")
    shared.run(f"%gpumem --free\n{IMPORTS}{BYTES}\ntorch.cuda.set_per_process_memory_fraction(1.0)")
    return shared


def find(kernel, cell=FIND):
    kernel.run(cell)
    return kernel.value("fit.to_dict()")


def assert_is_largest(kernel, fit, steps=10):
    size = fit["batch_size"]
    assert (fit["verified"], fit["limited_by"]) == (True, "gpu")
    assert kernel.value(f"steps_run(step, {size}, {steps})") == steps
    assert kernel.value(f"steps_run(step, {max(size + 1, size * 11 // 10)})") < 3


def refusal(kernel, cell):
    reply = kernel.run(cell, ok=False).reply
    assert reply["ename"] == "IpygpuError", reply["evalue"]
    return reply["evalue"]


@pytest.mark.parametrize("fraction", [0.2, 1.0])
@pytest.mark.parametrize("name", MODELS)
def test_the_size_runs_and_a_tenth_more_does_not(kernel, name, fraction):
    kernel.run(f"torch.cuda.set_per_process_memory_fraction({fraction})\n{MODELS[name]}{TRAINING}")
    before = kernel.value(IN_USE)
    assert "Warning" not in kernel.run(FIND).stream("stderr")
    fit = kernel.value("fit.to_dict()")
    assert kernel.value(IN_USE) == before
    assert kernel.value("sizes") == [run["batch_size"] for run in fit["runs"]]
    assert len(fit["runs"]) <= 5
    kernel.run(f"torch.cuda.reset_peak_memory_stats(); steps_run(step, {fit['batch_size']}, 2)")
    peak = kernel.value("torch.cuda.memory_stats()['requested_bytes.all.peak']")
    assert fit["fixed_bytes"] + fit["batch_size"] * fit["bytes_per_sample"] == pytest.approx(peak, rel=0.005)
    assert_is_largest(kernel, fit)


@pytest.mark.parametrize("answer", [1, 2, 3, 4, 7, 9, 10, 11, 5_000_000])
def test_answers_from_one_to_millions(kernel, answer):
    kernel.run(f"each = int(torch.cuda.mem_get_info()[0] / ({answer} + 0.5))\ndef step(n): return fill(n * each)")
    fit = find(kernel, "fit = ipygpu.max_batch(step)")
    assert len(fit["runs"]) <= 5
    assert fit["batch_size"] == pytest.approx(answer, rel=0.02)
    assert fit["bytes_per_sample"] == (kernel.value("each") if answer > 2 else None)
    assert_is_largest(kernel, fit)


def test_an_inference_step(kernel):
    kernel.run(MODELS["transformer"] + "model.eval()\nstep = torch.inference_mode()(loss)")
    fit = find(kernel, "fit = ipygpu.max_batch(step, model)")
    assert len(fit["runs"]) <= 5
    assert_is_largest(kernel, fit)


def test_a_model_that_has_trained_and_a_step_that_is_given_alone(kernel):
    kernel.run(MODELS["transformer"] + TRAINING + "step(8)")
    assert_is_largest(kernel, find(kernel))
    fit = find(kernel, "fit = ipygpu.max_batch(step)")
    assert len(fit["runs"]) <= 5
    assert_is_largest(kernel, fit)


def test_another_process_takes_room(kernel, machine):
    kernel.run(MLP)
    alone = find(kernel)
    with machine.hold(2048):
        fit = find(kernel)
        assert len(fit["runs"]) <= 5
        assert_is_largest(kernel, fit)
    assert fit["batch_size"] < alone["batch_size"] / 2


def test_the_error_that_led_here_is_dropped_and_the_counter_stays(kernel):
    kernel.run(MLP)
    size = find(kernel)["batch_size"]
    kernel.run(f"step({size * 3 // 2})", ok=False)
    record = kernel.value("(fill(torch.cuda.mem_get_info()[0] - 2**21), torch.cuda.max_memory_allocated())[1]")
    fit = find(kernel)
    assert (fit["batch_size"], len(fit["runs"])) == (size, 5)
    assert fit["notes"][0].startswith("Dropped the traceback of the last out-of-memory error, which held")
    assert kernel.value("torch.cuda.max_memory_allocated()") >= record


def test_another_traceback_is_kept_and_named(kernel):
    kernel.run(MLP + "def fail():\n    held = fill(2**31)\n    raise ValueError")
    kernel.run("fail()", ok=False)
    held = find(kernel)
    assert "the last traceback (2.0 GiB)" in held["notes"][0]
    kernel.run("%gpumem --free")
    assert find(kernel)["batch_size"] > 2 * held["batch_size"]


def test_a_cache_that_earlier_tries_have_fragmented(kernel):
    kernel.run(MLP + "large = [fill(400 * 2**20) for _ in range(9)]\ndel large")
    kernel.run("pairs = [(fill(30 * 2**20), fill(370 * 2**20)) for _ in range(9)]")
    kernel.run("pins = [pin for pin, _ in pairs]\ndel pairs")
    fit = find(kernel)
    assert len(fit["runs"]) <= 5
    assert_is_largest(kernel, fit)


@pytest.mark.parametrize(
    "size",
    [
        "n * n * 1000 + n * 50_000",
        "n**3",
        "int(n**1.5 * 10_000)",
        "int(n**0.5 * 2**25)",
        "-(-n // 64) * 2**28",
        "n * 2**20 * (1 if n < 100 else 4)",
        "max(2**28, n * 2**18)",
    ],
)
def test_growth_that_is_not_linear(kernel, size):
    kernel.run(f"def step(n): fill({size})")
    assert_is_largest(kernel, find(kernel, "fit = ipygpu.max_batch(step)"))


def test_a_step_that_loops_over_its_samples(kernel):
    kernel.run("def step(n): return [fill(30 * 2**20) for _ in range(n)]")
    assert_is_largest(kernel, find(kernel, "fit = ipygpu.max_batch(step)"))


@pytest.mark.parametrize(
    "body", ["fill(2**20)", "fill(min(n, 1000) * 2**20)", "[len(fill(2**20)) for _ in range(0, n, 8)]"]
)
def test_a_step_that_stops_growing_has_no_answer(kernel, body):
    fit = find(kernel, f"fit = ipygpu.max_batch(lambda n: {body})")
    assert (fit["verified"], fit["limited_by"]) == (False, "nothing")
    assert fit["summary"].startswith("No largest batch was found")
    assert len(fit["runs"]) < 20


@pytest.mark.parametrize("limit", [1, 2, 3, 64])
def test_no_size_above_the_limit_is_tried(kernel, limit):
    fit = find(kernel, f"{MLP}fit = ipygpu.max_batch(step, model, optimizer, limit={limit})")
    assert (fit["batch_size"], fit["limited_by"], fit["verified"]) == (limit, "limit", True)
    assert kernel.value("max(sizes)") == limit
    assert len(fit["runs"]) <= 5


def test_an_optimizer_that_skips_its_first_steps(kernel):
    kernel.run(MLP + "torch.cuda.set_per_process_memory_fraction(0.2)\ncalls = {'made': 0}")
    kernel.run("""
def step(n):
    calls["made"] += 1
    loss(n).backward()
    if calls["made"] % 4 == 0:
        optimizer.step()
        optimizer.zero_grad()
""")
    assert_is_largest(kernel, find(kernel, "fit = ipygpu.max_batch(step, model, optimizer, calls)"), steps=12)


def test_when_one_sample_does_not_fit(kernel):
    before = kernel.value(IN_USE)
    message = refusal(kernel, "ipygpu.max_batch(lambda n: [fill(2**30) for _ in range(4 * n)])")
    assert message.startswith("Even a batch of 1 runs out of GPU memory: it asks for 1.0 GiB on top of 3.0 GiB")
    assert kernel.value(IN_USE) == before


def test_batch_norm_refuses_one_sample(kernel):
    kernel.run("norm = nn.BatchNorm1d(4).cuda()\ndef step(n): return norm(torch.ones(n, 4).cuda()), fill(n * each)")
    assert find(kernel, "each = 2**30\nfit = ipygpu.max_batch(step, norm)")["batch_size"] == 3
    message = refusal(kernel, "each = 2**31\nipygpu.max_batch(step, norm)")
    assert "A batch of 2 runs out of GPU memory" in message
    assert "a batch of 1 fails with ValueError: Expected more than 1 value" in message


@pytest.mark.parametrize(
    "ending",
    [
        "raise ValueError('the step failed') from failure",
        "raise ExceptionGroup('workers', [failure])",
        "raise RuntimeError('CUDA error: CUBLAS_STATUS_NOT_INITIALIZED')",
        "print('skipped a batch')",
    ],
)
def test_running_out_in_disguise(kernel, ending):
    kernel.run(f"""
def plain(n):
    return [fill(n * 2**16 * (1 if n < 10 else 2)) for _ in range(20)]
def step(n):
    try:
        return plain(n)
    except torch.cuda.OutOfMemoryError as error:
        failure = error
    {ending}
""")
    fit = find(kernel, "fit = ipygpu.max_batch(step)\nstep = plain")
    assert "gpu" in [run["outcome"] for run in fit["runs"]]
    assert_is_largest(kernel, fit)


def test_the_same_words_on_an_empty_gpu_are_the_steps_own_error(kernel):
    kernel.run("def step(n):\n    fill(n)\n    raise RuntimeError('CUDA error: CUBLAS_STATUS_NOT_INITIALIZED')")
    assert kernel.run("ipygpu.max_batch(step)", ok=False).reply["ename"] == "RuntimeError"


@pytest.mark.parametrize("on_host", ["np.empty(2**60, 'u1')", "fill(2**60, 'cpu')"])
def test_running_out_of_ram(kernel, on_host):
    fit = find(kernel, f"fit = ipygpu.max_batch(lambda n: (fill(n * 2**20), n > 500 and {on_host}))")
    assert (fit["limited_by"], fit["batch_size"]) == ("ram", pytest.approx(490, abs=10))
    assert fit["summary"].endswith("runs out of the host's RAM.")


def test_the_fuller_of_two_gpus_decides(kernel):
    kernel.run("def step(n): return fill(n * 2**21), fill(n * 2**20, 'cuda:1')")
    fit = find(kernel, "fit = ipygpu.max_batch(step)")
    assert (fit["device"], fit["bytes_per_sample"], len(fit["runs"])) == ("cuda:1", MIB, 5)
    assert_is_largest(kernel, fit)


def test_a_step_on_the_cpu_is_refused(kernel):
    assert refusal(kernel, "ipygpu.max_batch(lambda n: torch.ones(n))").startswith("The step used no GPU memory")


def test_a_leak_is_named_and_undone(kernel):
    kernel.run("kept = []\ndef step(n):\n    kept.append(fill(n * 2**14))\n    return fill(n * 2**20)")
    before = kernel.value(IN_USE)
    fit = find(kernel, "fit = ipygpu.max_batch(step, kept)")
    assert any(note.startswith("Each run of the step keeps") for note in fit["notes"])
    assert kernel.value(IN_USE) == before
    assert_is_largest(kernel, fit)


def test_the_users_own_recording_goes_on(kernel):
    kernel.run(MLP + "fill(torch.cuda.mem_get_info()[0] - 2**21)\ntorch.cuda.memory._record_memory_history()")
    fit = find(kernel)
    assert kernel.value("torch._C._cuda_isHistoryEnabled()")
    kernel.run("torch.cuda.memory._record_memory_history(None)")
    assert "found by trying" in fit["notes"][0]
    assert_is_largest(kernel, fit)


@pytest.mark.follows("fragmentation")
def test_fragmentation_is_named_and_its_setting_helps(runtime_lab):  # noqa: F811
    kernel = start(Machine(runtime_lab, 4096))  # the setting would outlast this test in a shared kernel
    cell = "def step(n):\n    fill(n * 2**21)\n    return fill(2**24), fill(n * 2**21)\nfit = ipygpu.max_batch(step)"
    fit = find(kernel, cell)  # CUDA starts inside the step
    assert_is_largest(kernel, fit)
    (finding,) = fit["findings"]
    kernel.run(finding["fix"]["commands"][0])
    better = find(kernel, cell)
    assert (len(better["runs"]), better["findings"]) == (5, [])
    assert better["batch_size"] > 1.5 * fit["batch_size"]
    assert_is_largest(kernel, better)
    kernel.stop()


CHANGES_EVERYTHING = """
model = nn.Sequential(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.Linear(8, 8), nn.Linear(8, 8))
model[3].weight = model[2].weight
model.to(memory_format=torch.channels_last).cuda()
model.register_buffer("replaced", torch.rand(5).cuda())
model.register_buffer("expanded", torch.rand(5).cuda().expand(3, 5))
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
scaler = torch.amp.GradScaler()
extras = {"pair": (torch.rand(3).cuda(), torch.rand(3)), "seen": [], "array": np.zeros(3)}
generators = [torch.Generator(), torch.Generator("cuda"), np.random.default_rng(), random.Random()]
state = model, optimizer, scheduler, scaler, extras, generators

def on_gpu():
    moments = [value for own in optimizer.state.values() for value in own.values() if value.is_cuda]
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    return [*model.parameters(), *model.buffers(), *gradients, *moments, extras["pair"][0]]

def step(n):
    model.train()
    optimizer.zero_grad()
    scaler.scale(sum(weight.sum() for weight in model.parameters())).backward()
    optimizer.step()
    scheduler.step()
    model.replaced = torch.empty(5, device="cuda")
    for storage in map(torch.Tensor.untyped_storage, on_gpu()):  # kernels do nothing here, but copies work
        storage.copy_(torch.randint(60, [storage.nbytes()], dtype=torch.uint8).untyped_storage())
    extras["pair"][1].add_(1), extras["array"].fill(random.random() + np.random.rand()), extras["seen"].append(n)
    torch.rand(1, device="cuda"), torch.rand(1, generator=generators[0])
    torch.rand(1, device="cuda", generator=generators[1]), generators[2].random(), generators[3].random()
    work = fill(n * 2**20)
    end(n, lambda: work)

def end(n, closure):
    pass

def picture():
    return repr([
        [(tensor.untyped_storage().cpu().tolist(), tensor.stride()) for tensor in on_gpu()],
        [(id(weight), weight.data_ptr()) for weight in model.parameters()], model.training,
        [own["step"] for own in optimizer.state.values()], optimizer.state_dict()["param_groups"],
        scheduler.state_dict(), scaler._scale is None, extras["pair"][1], extras["seen"], extras["array"],
        [generator.get_state().tolist() for generator in generators[:2]], generators[2].bit_generator.state,
        generators[3].getstate(), random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2],
        torch.get_rng_state().tolist(), torch.cuda.get_rng_state().tolist(),
    ])
"""


@pytest.mark.parametrize("has_trained", [False, True])
@pytest.mark.parametrize("ending", ["pass", "raise ValueError('a bug')", "import signal; signal.raise_signal(2)"])
def test_everything_is_put_back(kernel, ending, has_trained):
    kernel.run(CHANGES_EVERYTHING + ("step(2)" if has_trained else ""))
    kernel.run(f"model.eval()\nbefore = picture()\ndef end(n, closure):\n    if n > 100: {ending}")
    in_use = kernel.value(IN_USE)
    cell = kernel.run("ipygpu.max_batch(step, *state)", ok=ending == "pass")
    assert kernel.value("picture() == before")
    assert kernel.value(IN_USE) == in_use
    assert kernel.value("bool(optimizer.state)") == has_trained
    if "bug" in ending:
        assert cell.reply["ename"] == "ValueError"
        assert "The step ran at a batch of 7" in cell.stream("stderr")
        assert kernel.value("[entry.line for entry in __import__('traceback').extract_tb(sys.last_traceback)]")[-1] == (
            "if n > 100: raise ValueError('a bug')"
        )
        assert "a bug" in "".join(cell.reply["traceback"][:-1])
    kernel.run("step(2)")
    assert not kernel.value("picture() == before")


def test_what_was_not_passed_is_named_before_the_first_run(kernel):
    kernel.run(MLP + "def noisy(n):\n    print('running', file=sys.stderr)\n    step(n)")
    alone = kernel.run("ipygpu.max_batch(noisy, limit=2)").stream("stderr").partition("running\n")[0]
    assert "pass what it changes: ipygpu.max_batch(step, optimizer, model)" in alone
    partly = kernel.run("ipygpu.max_batch(noisy, model, limit=2)").stream("stderr").partition("running\n")[0]
    assert "Your step uses optimizer, which you did not pass" in partly


def test_too_little_ram_for_the_copies(kernel):
    kernel.run(MLP + "huge = np.lib.stride_tricks.as_strided(np.zeros(1), (2**45,), (0,))")
    assert "of RAM to save what you passed" in refusal(kernel, "ipygpu.max_batch(step, model, optimizer, huge)")
    assert kernel.value("sizes") == []


def test_a_lazy_layer_is_refused_before_it_is_trained(kernel):
    assert "lazy layer" in refusal(kernel, "ipygpu.max_batch(print, nn.LazyLinear(4))")
