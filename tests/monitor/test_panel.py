"""`%gpuwatch` and `ipygpu.watch()` in real kernels."""

import base64
import re
import sys
import time

import psutil
import pytest

from tests.support.servers import Scenario, Server, until

THREADS = "sorted(thread.name for thread in __import__('threading').enumerate() if thread.name.startswith('ipygpu'))"
PLOTLY = "application/vnd.plotly.v1+json"
WHILE_WATCHING = ["ipygpu-nvml", "ipygpu-sampler"]


@pytest.fixture
def start(lab):
    def start(**variables):
        kernel = lab.kernel("python3", **variables)
        kernel.run("%load_ext ipygpu\nimport ctypes, ipygpu, os, time")
        return kernel

    return start


@pytest.mark.parametrize("flag", ["--widget", "--no-widget"])
def test_fifty_runs_leave_no_more_threads_or_widgets_than_one(start, flag):
    kernel, channels = start(CUDA_VISIBLE_DEVICES="0"), "len(get_ipython().kernel.comm_manager.comms)"
    kernel.run(f"%gpuwatch {flag}")
    after_one = kernel.value(channels)
    for index in range(49):
        demo = "--demo" if index % 10 == 3 else ""
        ended = kernel.run(f"%gpuwatch {flag} {demo}").of("update_display_data")
    assert "Stopped: a newer panel has taken over." in str(ended)
    until(lambda: kernel.value("ipygpu.watch().to_dict()['devices'][0]['visible']"))
    assert kernel.value(f"[{THREADS}, Out, {channels}]") == [WHILE_WATCHING, {}, after_one]
    assert not [mapping.path for mapping in psutil.Process(kernel.pid).memory_maps() if "libcuda" in mapping.path]
    kernel.run("%unload_ext ipygpu")
    assert kernel.value(f"[{THREADS}, {channels}]") == [[], 0]


def test_it_marks_the_gpus_that_this_kernel_may_use_and_counts_its_children(lab, start):
    scenario, kernel = Scenario(lab, "count=3"), start(CUDA_VISIBLE_DEVICES="GPU-a2,0")
    child = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(flush=True); input()"
    kernel.run(
        f"import subprocess, sys; child = subprocess.Popen([sys.executable, '-c', {child!r}], stdin=-1, stdout=-1)"
    )
    kernel.run("child.stdout.readline(); ctypes.CDLL('libcuda.so.1')")
    scenario.set(f"count=3;procs=self:10,{kernel.value('child.pid')}:5")
    until(lambda: kernel.value("ipygpu.watch().to_dict()['devices'][0]['visible']") is not None)
    until(lambda: kernel.value("ipygpu.watch().to_dict()['devices'][0]['holders']"))
    devices = kernel.value("ipygpu.watch().to_dict()['devices']")
    assert [device["visible"] for device in devices] == [True, False, True]
    assert [(holder["name"], holder["memory_used"]) for holder in devices[0]["holders"]] == [
        ("this kernel", 15 * 2**20)
    ]


def test_sampling_goes_on_while_cuda_is_slow_to_say_which_are_visible_and_it_is_asked_again(lab, start):
    scenario, kernel = Scenario(lab, "count=2;cuinit=999"), start(CUDA_VISIBLE_DEVICES="1")

    def devices(reading):
        return [device[reading] for device in kernel.value("ipygpu.watch().to_dict()['devices']")]

    def lasting_children():
        children = psutil.Process(kernel.pid).children()
        time.sleep(0.5)
        return [child for child in children if child.is_running()]

    assert devices("visible") == [None, None]
    until(lambda: kernel.value(THREADS) == WHILE_WATCHING)
    assert devices("visible") == [None, None]  # a failure does not mean that they are hidden

    scenario.set("count=2;cuinit_ms=600000")
    (child,) = until(lasting_children)
    scenario.set("count=2;cuinit_ms=600000;util=7")
    until(lambda: devices("utilization") == [7, 7])
    assert child.is_running()
    scenario.set("count=2")
    child.kill()
    until(lambda: devices("visible") == [False, True])


def test_it_pauses_when_idle_and_wakes_with_the_next_cell(start):
    kernel = start()
    kernel.run("%config GpuMagics.quiet_after = 1\n%gpuwatch --no-widget")
    during = kernel.run("%%capture\ntime.sleep(4)").displays
    assert len(during) >= 2
    assert "%gpucheck" in during[-1]["text/html"]
    assert during[0]["text/plain"] != during[-1]["text/plain"]
    assert not any("Paused" in data["text/html"] for data in during)
    kernel.wait_for(lambda message: "Paused while the kernel is idle" in str(message["content"]))
    time.sleep(2.5)
    assert not kernel.has_more_to_say()
    assert "Paused" not in kernel.run("time.sleep(2)").displays[-1]["text/html"]


def test_nvml_stays_open_between_samples_and_is_closed_during_a_pause(lab):
    """An open NVML keeps a laptop's GPU awake."""
    script = (
        "import ipygpu, sys, time\n"
        "ipygpu.watch(quiet_after=600).to_dict(); ipygpu.memory(); time.sleep(2.5)\n"
        "print('pausing', file=sys.stderr, flush=True)\n"
        "ipygpu.watch(quiet_after=0)\n"
        f"while {THREADS} != ['ipygpu-sampler']: time.sleep(0.05)"
    )
    watching, pausing = lab.run("timeout", 30, sys.executable, "-c", script, STANDIN_TRACE=1).stderr.split("pausing")
    assert (watching.count("nvmlInit"), watching.count("nvmlShutdown")) == (1, 0)
    assert pausing.endswith("nvmlShutdown\n")


def test_a_panel_that_is_started_outside_a_cell_pauses_too(start):
    kernel = start()
    kernel.run(
        "import threading; threading.Timer(1, lambda: display(ipygpu.watch(widget=False, quiet_after=1))).start()"
    )
    kernel.wait_for(lambda message: "Paused while the kernel is idle" in str(message["content"]))
    assert [cell["end"] for cell in kernel.value("ipygpu.watch().to_dict()['cells']")] == [None]


def test_an_idle_kernel_with_a_panel_is_culled(lab):
    # A kernel that is still starting counts as idle, and on a busy machine that takes seconds.
    server = Server(lab, "--MappingKernelManager.cull_idle_timeout=20", "--MappingKernelManager.cull_interval=1")
    _, client, pid = server.holder("idle.ipynb")
    code = "%load_ext ipygpu\n%config GpuMagics.quiet_after = 2\n%gpuwatch"
    assert client.execute(code, reply=True, timeout=60)["content"]["status"] == "ok"
    # Jupyter Server never exits if it is stopped while it removes a kernel, so wait for that too.
    until(lambda: not psutil.pid_exists(pid) and server.request("api/status")[1]["kernels"] == 0)
    assert "Culling 'idle' kernel" in server.log.read_text()


def test_the_history_and_its_figure_mark_the_cells(lab, start):
    scenario, kernel = Scenario(lab, "used_mib=1024"), start()
    kernel.run("panel = ipygpu.watch()")
    # A point is the peak of its second, so a later sample can still raise it until the next point has begun.
    until(lambda: len(kernel.value("panel.to_dict()['history']['times']")) > 1)
    scenario.set("used_mib=2048")
    before = time.time()
    number = kernel.run("%%capture\ntime.sleep(2.5)").reply["execution_count"]
    after = time.time()
    until(lambda: kernel.value("panel.to_dict()['devices'][0]['memory_used']") == 2**31)

    readings = kernel.value("panel.to_dict()")
    used = readings["history"]["devices"][readings["devices"][0]["uuid"]]["memory_used"]
    assert (set(used), used[-1]) == ({2**30, 2**31}, 2**31)
    *finished, running = readings["cells"]
    assert [cell["cell"] for cell in finished] == list(range(2, len(finished) + 2))
    assert (running["cell"], running["end"]) == (None, None)
    (slow,) = (cell for cell in finished if cell["cell"] == number)
    assert before <= slow["start"] <= slow["end"] - 2.5 <= after - 2.5

    for _ in range(45):  # more cells than are marked
        kernel.run("pass")
    shown = next(data for data in kernel.run("panel.figure()").displays if PLOTLY in data)
    figure = shown[PLOTLY]
    assert set(figure["data"][0]["y"]) == {1.0, 2.0}
    labels = [label["text"] for label in figure["layout"]["annotations"]]
    assert (f"[{number}]" in labels, len(labels), len(figure["layout"]["shapes"])) == (True, 40, 40)
    picture = base64.b64decode(re.search(r"image/svg\+xml;base64,([^\"]+)", shown["text/html"])[1]).decode()
    assert re.search(r" 93.8L.* 87.5", picture), "the line rises from a sixteenth of the memory to an eighth"


def test_with_a_broken_driver_it_shows_the_host_and_the_reason_and_never_the_demo(start):
    kernel = start(STANDIN="nvmlinit=18")
    for shown in kernel.run("%gpuwatch --no-widget").displays[0].values():
        assert "needs a reboot" in shown
        assert "Host RAM" in shown
        assert "imulated" not in shown
    demo = next(message["data"] for message in kernel.run("%gpuwatch --demo").of("display_data"))
    assert "this GPU and its readings are made up" in demo["text/html"]
    assert "SIMULATED GPU readings" in demo["text/plain"]
    figure = next(data for data in kernel.run("ipygpu.watch(demo=True).figure()").displays if PLOTLY in data)
    assert "(simulated)" in figure[PLOTLY]["layout"]["title"]["text"]
    assert kernel.value("ipygpu.watch(demo=True).to_dict()['simulated']") is True


def test_names_stay_text(start):
    kernel = start(STANDIN="name=<script>GPU")
    panel = kernel.run("%gpuwatch --no-widget").displays[0]["text/html"]
    figure = next(data for data in kernel.run("ipygpu.watch().figure()").displays if PLOTLY in data)
    for markup in (panel, figure["text/html"], figure[PLOTLY]["data"][0]["name"]):
        assert "&lt;script&gt;GPU" in markup
        assert "<script" not in markup


def test_a_hung_driver_costs_one_thread_and_the_panel_says_so_and_recovers(lab, start):
    scenario, kernel = Scenario(lab, "hang=1"), start()
    kernel.run("%gpuwatch")
    until(lambda: kernel.value("ipygpu.watch().to_dict()['status']") == "stalled")
    for _ in range(2):
        assert "did not answer" in kernel.run("%gpumem").text
        kernel.run("%reload_ext ipygpu")
        shown = kernel.run("%gpuwatch --no-widget").displays[0]["text/html"]
    assert re.search(r"The NVIDIA driver has not answered for \d+ s.*Host RAM \d", shown, re.DOTALL)
    until(lambda: kernel.value(THREADS) == WHILE_WATCHING, 10)
    scenario.set("")
    until(lambda: kernel.value("ipygpu.watch().to_dict()['status']") == "ok")


def test_a_forked_worker_starts_no_sampler_and_can_still_ask_for_a_reading(start):
    kernel = start()
    kernel.run(f"""
%gpuwatch
import multiprocessing
def work():
    ipygpu.watch(quiet_after=0).to_dict()
    return {THREADS}, len(ipygpu.memory().devices)
def fork():
    with multiprocessing.get_context('fork').Pool(1) as pool:
        results.append(pool.apply(work))
results = []
fork()
ipygpu.watch(quiet_after=0)
__import__('threading').Timer(2, fork).start()  # again during a pause, when there is a sampler to wake
""")
    time.sleep(3)
    until(lambda: kernel.value("len(results)") == 2)
    assert kernel.value("results") == [[[], 1], [[], 1]]
    until(lambda: kernel.value(f"ipygpu.watch().to_dict()['fresh'] and {THREADS}") == WHILE_WATCHING)


@pytest.mark.parametrize(
    "arguments",
    [["-m", "IPython", "--ext", "ipygpu", "-c", "%gpuwatch"], ["-c", "import ipygpu; print(ipygpu.watch())"]],
)
def test_a_terminal_gets_text(lab, arguments):
    assert (
        "GPU 0: Stand-in GPU, 1.0 GiB of 16.0 GiB"
        in lab.run(sys.executable, *arguments, STANDIN="used_mib=1024").stdout
    )
