"""`%gpuwatch` and `ipygpu.watch()` in real kernels."""

import base64
import html
import json
import re
import sys
import time

import psutil
import pytest

from tests.support import layouts
from tests.support.servers import Scenario, Server, notebook, until

THREADS = "sorted(thread.name for thread in __import__('threading').enumerate() if thread.name.startswith('ipygpu'))"
PLOTLY = "application/vnd.plotly.v1+json"
WIDGET = "application/vnd.jupyter.widget-view+json"
WHILE_WATCHING = ["ipygpu-nvml", "ipygpu-sampler"]


@pytest.fixture
def start(lab):
    def start(**variables):
        kernel = lab.kernel("python3", **variables)
        kernel.run("%load_ext ipygpu\nimport ctypes, ipygpu, os, time")
        return kernel

    return start


def words_of(markup):
    return " ".join(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", markup, flags=re.DOTALL).split())


def panel_with(kernel, words):
    """What the panel says as HTML and as text, once it has these words."""

    def shown():
        data = kernel.run("%gpuwatch --no-widget").of("display_data")[0]["data"]
        forms = words_of(data["text/html"]), " ".join(data["text/plain"].split())
        return forms if all(words in form for form in forms) else None

    return until(shown)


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


def test_a_lost_gpu_and_a_driver_mismatch_show_their_reason_and_promise_nothing(lab, start):
    scenario, kernel = Scenario(lab), start()
    for shown in panel_with(kernel, "this kernel may use it"):
        assert (shown.count("GPU 0"), shown.count("free")) == (1, 1)
    for fault, reason in [
        ("error=15", "fallen off the bus"),
        ("count=8;error=18", "needs a reboot"),
        ("count=2;gpu0.error=999;gpu1.used_mib=9000", "NVML error 999"),
        ("error=18;nvmlinit=18", "needs a reboot"),
    ]:
        scenario.set(fault)
        for shown in panel_with(kernel, reason):
            assert shown.count(reason) == 1
            assert not re.search("may use it|unknown|not reported|(?<!No GPU is )free", shown)


def test_it_offers_only_the_free_gpus_that_this_kernel_can_still_take(lab, start):
    Scenario(lab, "count=4;gpu0.used_mib=9000")
    kernel = start(CUDA_VISIBLE_DEVICES="0,2")
    for shown in panel_with(kernel, "GPU 2 is free and visible to this kernel. Run %gpupick to take it."):
        assert shown.count("hidden from this kernel") == 2
    kernel.run("os.environ['CUDA_VISIBLE_DEVICES'] = '0'")
    assert "%gpupick" not in str(panel_with(kernel, "No free GPU is visible to this kernel."))

    kernel.run("os.environ['CUDA_VISIBLE_DEVICES'] = '0,3'; ctypes.CDLL('libcuda.so.1').cuInit(0)")
    for too_late in ("os.environ['CUDA_VISIBLE_DEVICES'] = '1'", "del os.environ['CUDA_VISIBLE_DEVICES']"):
        kernel.run(too_late)
        devices = kernel.value("ipygpu.watch().to_dict()['devices']")
        assert [device["visible"] for device in devices] == [True, False, False, True]
    assert "%gpupick" not in str(panel_with(kernel, "GPU 3 is free and visible to this kernel."))


def test_dozens_of_holders_are_summed_and_long_names_stay_whole(lab, start):
    names = [f"finetune_{'a_long_name_' * 4}{ending}.py" for ending in ("lr3", "lr4")]
    code = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(flush=True); input()"
    jobs = [lab.start(sys.executable, layouts.write(lab.work / name, code)) for name in names]
    assert all(job.stdout.readline() for job in jobs)
    crowd = ",".join(f"{4000000 + number}:10" for number in range(40))
    Scenario(lab, f"count=2;gpu0.used_mib=2401;gpu0.procs={crowd},self:1,{jobs[0].pid}:1000,{jobs[1].pid}:1000")
    kernel = start()
    kernel.run("ctypes.CDLL('libcuda.so.1')")
    for shown in panel_with(kernel, "40 others 400 MiB"):
        assert all(name in shown for name in ("this kernel 1 MiB", *names))


def test_the_footer_has_the_log_and_its_problem_also_during_a_pause(lab, start):
    kernel = start()
    (lab.work / "logs").mkdir()
    kernel.run("%config GpuMagics.quiet_after = 1\n%gpuwatch --no-widget --log 'logs/<b>.csv'")
    footer = f"Log: {lab.work}/logs/&lt;b&gt;.csv"
    kernel.wait_for(lambda message: all(words in str(message["content"]) for words in (footer, "The log goes on.")))
    (lab.work / "logs").rename(lab.work / "moved")
    (lab.work / "logs").touch()
    problem = until(lambda: kernel.value("ipygpu.session.current().watcher.log_problem"))
    data = kernel.run("%gpuwatch --no-widget").of("display_data")[0]["data"]
    assert problem in data["text/plain"]
    assert problem in html.unescape(data["text/html"])


def test_a_widgets_saved_copy_follows_the_readings_and_ignores_those_that_waver(lab, start):
    scenario, kernel = Scenario(lab, "used_mib=1024"), start()
    copy, widget = (shown["data"] for shown in kernel.run("%gpuwatch --widget").of("display_data"))
    assert (WIDGET in copy, WIDGET in widget, words_of(widget["text/html"])) == (False, True, "")
    scenario.set("used_mib=2048")
    kernel.wait_for(lambda message: message["msg_type"] == "update_display_data" and "2.0 GiB of 16" in str(message))
    kinds = []
    for degrees in (41, 42, 43):
        scenario.set(f"used_mib=2048;temp={degrees}")
        kernel.wait_for(lambda message, text=f"{degrees} °C": kinds.append(message["msg_type"]) or text in str(message))
    assert kinds.count("update_display_data") <= 1  # on a slow machine, the copy for each half minute may fall here


def test_in_vs_code_the_widget_and_its_copy_are_one_output_that_is_replaced_at_a_pause(lab, start):
    scenario, kernel = Scenario(lab, "used_mib=1024"), start()
    kernel.run("os.environ['VSCODE_PID'] = '1'; del os.environ['JPY_PARENT_PID']")
    (shown,) = kernel.run("%gpuwatch").displays
    assert WIDGET in shown
    scenario.set("used_mib=2048")
    kernel.wait_for(lambda message: "2.0 GiB of 16" in str(message))
    assert not kernel.run("ipygpu.watch(quiet_after=1);").displays
    messages = []
    kernel.wait_for(lambda message: messages.append(message) or message["msg_type"] == "update_display_data")
    copy = messages[-1]["content"]["data"]
    assert (copy[WIDGET], "2.0 GiB of 16" in copy["text/html"]) == (shown[WIDGET], True)


def test_it_is_no_widget_where_the_kernel_has_ipywidgets_7_and_the_server_has_8(lab, start):
    kernel = start()
    assert any(WIDGET in data for data in kernel.run("%gpuwatch").displays)
    layouts.write(lab.root / "old/ipywidgets-7.7.1.dist-info/METADATA", "Name: ipywidgets\nVersion: 7.7.1\n")
    kernel.run(f"import sys; sys.path.insert(0, {str(lab.root / 'old')!r})")
    assert not any(WIDGET in data for data in kernel.run("%gpuwatch").displays)


def test_nbconvert_keeps_the_last_readings_as_old_ones_and_no_widget(lab):
    scenario = Scenario(lab, "used_mib=1024")
    change = f"""
import ipygpu, pathlib, time
pathlib.Path({str(scenario.path)!r}).write_text("used_mib=2048")
for _ in range(2):  # the second reading comes after the first was drawn
    seen = time.time()
    while ipygpu.watch().to_dict()["time"] < seen + 0.5: time.sleep(0.1)
"""
    layouts.write(lab.work / "run.ipynb", notebook(["%load_ext ipygpu\n%gpuwatch", change], "python3"))
    done = lab.run(sys.executable, "-m", "nbconvert", "--execute", "--to=notebook", "--stdout", "run.ipynb")
    (output,) = json.loads(done.stdout)["cells"][0]["outputs"]
    assert set(output["data"]) == {"text/html", "text/plain"}
    assert re.match(r"Old readings from .* 2.0 GiB of 16", words_of("".join(output["data"]["text/html"])))


def test_names_stay_text(start):
    kernel = start(STANDIN="name=<script>GPU")
    panel = kernel.run("%gpuwatch --no-widget").displays[0]["text/html"]
    figure = next(data for data in kernel.run("ipygpu.watch().figure()").displays if PLOTLY in data)
    for markup in (panel, figure["text/html"], figure[PLOTLY]["data"][0]["name"]):
        assert "&lt;script&gt;GPU" in markup
        assert "<script>GPU" not in markup
    assert panel.count("<script") == 1  # the panel's own, which is given no name
    assert "GPU" not in panel.partition("<script")[2]
    assert "<script" not in figure["text/html"] + figure[PLOTLY]["data"][0]["name"]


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


def test_a_panel_that_is_on_the_page_gives_the_reason_when_the_driver_hangs(lab, start):
    scenario, kernel = Scenario(lab), start()
    kernel.run("%gpuwatch --no-widget")
    scenario.set("hang=1")
    kernel.wait_for(lambda message: "The NVIDIA driver has not answered for" in str(message["content"]))
    scenario.set("used_mib=2048")
    kernel.wait_for(lambda message: "2.0 GiB" in str(message["content"]))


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
