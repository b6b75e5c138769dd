"""The routes, on a real server."""

import sys
import time

import pytest

from labextension import sources
from tests.support import layouts
from tests.support.lab import KERNEL_ARGUMENTS
from tests.support.servers import Scenario, Server, until

AUTHORIZER = """
from jupyter_server.auth import Authorizer
class Only(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return resource != "kernels" or action in {allowed!r}
c.ServerApp.authorizer_class = Only
"""
ELSEWHERE = """
from jupyter_client import LocalProvisioner
class Elsewhere(LocalProvisioner):
    async def launch_kernel(self, cmd, **options):
        connection = await super().launch_kernel(cmd, **options)
        self.pid = {pid}
        return connection
"""


def first_device(server, condition):
    """The first GPU, from the first sample in which it meets the condition."""
    return until(lambda: next(filter(condition, server.sample()["devices"][:1]), None))


def test_the_committed_bundle_was_built_from_these_sources():
    assert sources.RECORD.read_text().strip() == sources.digest(), "run: python3 dev.py npm run build"


def test_nothing_is_sampled_until_asked_and_polling_is_not_activity(lab):
    server = Server(lab, STANDIN_TRACE=1)
    before = server.request("api/status")[1]["last_activity"]
    time.sleep(1.5)
    assert "[standin]" not in server.log.read_text()

    until(lambda: server.request("ipygpu/api/sample?passive=1")[1]["status"] == "ok")
    until(lambda: server.log.read_text().endswith("nvmlShutdown\n"))  # so that the GPU can fall asleep
    sample = server.sample()
    assert {"schema", "time", "status", "simulated", "devices"} <= set(sample)
    assert {"uuid", "name", "memory_used", "memory_total", "processes"} <= set(sample["devices"][0])
    assert until(lambda: len(server.request("ipygpu/api/history?seconds=60")[1]["times"]) > 2)
    assert server.request("ipygpu/api/kernels") == (200, {"schema": 1, "kernels": []})
    assert server.request("api/status")[1]["last_activity"] == before


@pytest.mark.parametrize(
    ("allowed", "read", "execute"), [((), 403, 403), (("read", "write"), 200, 403), (("read", "execute"), 200, 404)]
)
def test_routes_need_a_token_and_the_authorizers_permission(lab, allowed, read, execute):
    layouts.write(lab.home / ".jupyter/jupyter_server_config.py", AUTHORIZER.format(allowed=allowed))
    server = Server(lab)
    routes = [
        ("sample", "GET", read),
        ("history", "GET", read),
        ("kernels", "GET", read),
        ("kernels/a-1/survivors", "GET", 404 if read == 200 else read),
        ("kernels/a-1/check", "POST", execute),
        ("kernels/a-1/save", "POST", execute),
    ]
    for path, method, status in routes:
        assert server.request(f"ipygpu/api/{path}", method, token=None)[0] == 403
        assert server.request(f"ipygpu/api/{path}", method)[0] == status


def test_bad_requests(lab):
    server = Server(lab)
    for seconds in ("0", "-1", "abc", "9" * 5000, "1.5"):
        assert server.request(f"ipygpu/api/history?seconds={seconds}")[0] == 400
    kernel = server.session("a.ipynb")["kernel"]["id"]
    assert server.request(f"ipygpu/api/kernels/{kernel}/save")[0] == 405
    assert not lab.kernels.exists()


def test_a_wrapped_kernel_and_its_orphaned_child_count_with_the_notebook(lab):
    conda = layouts.write(lab.work / "conda", "import subprocess, sys; subprocess.call(sys.argv[2:])")
    wrappers = ["/bin/sh", "-c", '"$@"; exit', "sh", sys.executable, str(conda), "run"]
    lab.register("wrapped", None, [*wrappers, sys.executable, "-X", "frozen_modules=off", *KERNEL_ARGUMENTS])
    worker = layouts.write(lab.work / "worker.py", "import ctypes, time; ctypes.CDLL('libcuda.so.1'); time.sleep(20)")
    scenario, server = Scenario(lab), Server(lab)
    session, client, pid = server.holder("deep/train.ipynb", "wrapped")
    orphan = f"int(subprocess.getoutput(sys.executable + ' {worker} >/dev/null 2>&1 & echo $!'))"
    reply = client.execute("", user_expressions={"pid": orphan}, reply=True)["content"]
    child = reply["user_expressions"]["pid"]["data"]["text/plain"]
    scenario.set(f"procs={pid}:10,{child}:5,4194001:1")
    device = first_device(server, lambda device: len(device["holders"]) == 2)
    assert [process["notebook"] for process in device["processes"]] == ["deep/train.ipynb", "deep/train.ipynb", None]
    assert (device["holders"][0]["kernel_id"], device["holders"][0]["memory_used"]) == (
        session["kernel"]["id"],
        15 * 2**20,
    )

    route = f"ipygpu/api/kernels/{session['kernel']['id']}"
    assert server.request(f"{route}/check", "POST")[1]["report"]["facts"]["target"]["pid"] == pid
    status, answer = server.request(f"{route}/save", "POST")
    assert (status, "starts through sh" in answer["message"]) == (409, True)


def test_a_kernel_on_another_machine_is_not_taken_for_a_process_here(lab):
    """One has a provisioner that gives the other machine's PID. The other is reached by a client written in Python."""
    code = "import ctypes, ipykernel; ctypes.CDLL('libcuda.so.1'); print(flush=True); input()"
    unrelated = lab.start(sys.executable, "-c", code)
    unrelated.stdout.readline()
    layouts.write(lab.work / "elsewhere.py", ELSEWHERE.format(pid=unrelated.pid))
    layouts.write(lab.work / "elsewhere-1.dist-info/METADATA", "Name: elsewhere\nVersion: 1\n")
    entry = "[jupyter_client.kernel_provisioners]\nelsewhere = elsewhere:Elsewhere\n"
    layouts.write(lab.work / "elsewhere-1.dist-info/entry_points.txt", entry)
    lab.register("provisioned", sys.executable, metadata={"kernel_provisioner": {"provisioner_name": "elsewhere"}})
    ssh = layouts.write(lab.work / "ssh.py", "import time; time.sleep(60)")
    lab.register("tunnelled", None, [sys.executable, str(ssh), "host", "python", *KERNEL_ARGUMENTS])
    server = Server(lab, "--KernelManager.shutdown_wait_time=0.2", STANDIN=f"procs={unrelated.pid}:10")
    for name in ("provisioned", "tunnelled"):
        kernel = server.session(f"{name}.ipynb", name)["kernel"]["id"]
        status, answer = server.request(f"ipygpu/api/kernels/{kernel}/check", "POST")
        assert (status, "run %gpucheck in it instead" in answer["message"]) == (409, True)
    (device,) = until(lambda: server.sample()["devices"])
    assert [(holder["kind"], holder["kernel_id"]) for holder in device["holders"]] == [("process", None)]


def test_busy_time_runs_from_the_start_of_the_cell_whatever_it_prints_and_whenever_we_look(lab):
    scenario, server = Scenario(lab), Server(lab)
    session, client, pid = server.holder("train.ipynb")
    scenario.set(f"procs={pid}:10")
    route = f"api/kernels/{session['kernel']['id']}"

    def holder_when(state):
        return first_device(server, lambda device: device["holders"][0]["state"] == state)["holders"][0]

    until(lambda: server.request(route)[1]["execution_state"] == "idle")
    began = time.time()
    client.execute("import time\nwhile True: print(flush=True); time.sleep(0.05)")
    # The server calls a kernel busy a moment before its cell begins, and has seen both by the time of this output.
    for _ in range(5):
        until(lambda: client.get_iopub_msg(timeout=60)["msg_type"] == "stream")
    until(lambda: server.request(route)[1]["execution_state"] == "busy")
    seen_busy = time.time()
    time.sleep(0.5)
    assert began <= holder_when("busy")["since"] <= seen_busy
    server.request(f"{route}/interrupt", "POST")
    assert holder_when("idle")["since"] > seen_busy


def test_a_hung_driver_leaves_the_server_answering_and_an_old_sample_says_that_it_is(lab):
    scenario, server = Scenario(lab), Server(lab)

    def passive_sample():
        return server.request("ipygpu/api/sample?passive=1")[1]

    scenario.set("hang=shutdown")
    first = until(lambda: (sample := passive_sample())["fresh"] and sample)
    old = until(lambda: not (sample := passive_sample())["fresh"] and sample)
    assert (old["time"], old["devices"]) == (first["time"], first["devices"])
    until(lambda: passive_sample()["status"] == "stalled")
    scenario.set("")
    until(lambda: server.sample()["fresh"])

    scenario.set("hang=1")
    stalled = until(lambda: (sample := server.sample())["status"] == "stalled" and sample)
    assert stalled["host"]["memory_total"]
    assert not stalled["fresh"]
    assert server.request("api/kernels") == (200, [])
    scenario.set("")
    until(lambda: server.sample()["status"] == "ok")
