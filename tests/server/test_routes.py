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
    assert server.request("api/status")[1]["last_activity"] == before


@pytest.mark.parametrize(
    ("allowed", "read", "execute"), [((), 403, 403), (("read", "write"), 200, 403), (("read", "execute"), 200, 404)]
)
def test_routes_need_a_token_and_the_authorizers_leave(lab, allowed, read, execute):
    layouts.write(lab.home / ".jupyter/jupyter_server_config.py", AUTHORIZER.format(allowed=allowed))
    server = Server(lab)
    routes = [
        ("sample", "GET", read),
        ("history", "GET", read),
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
    lab.register("wrapped", None, ["/bin/sh", "-c", '"$@"; exit', "sh", sys.executable, *KERNEL_ARGUMENTS])
    worker = layouts.write(lab.work / "worker.py", "import ctypes, time; ctypes.CDLL('libcuda.so.1'); time.sleep(20)")
    scenario, server = Scenario(lab), Server(lab)
    session, client, pid = server.holder("deep/train.ipynb", "wrapped")
    orphan = f"int(subprocess.getoutput(sys.executable + ' {worker} >/dev/null 2>&1 & echo $!'))"
    child = client.execute("", user_expressions={"it": orphan}, reply=True)["content"]["user_expressions"]["it"][
        "data"
    ]["text/plain"]
    scenario.set(f"procs={pid}:10,{child}:5,4194001:1")
    device = until(lambda: (it := server.sample()["devices"]) and len(it[0]["holders"]) == 2 and it[0])
    assert [it["notebook"] for it in device["processes"]] == ["deep/train.ipynb", "deep/train.ipynb", None]
    assert (device["holders"][0]["kernel_id"], device["holders"][0]["memory_used"]) == (
        session["kernel"]["id"],
        15 * 2**20,
    )

    route = f"ipygpu/api/kernels/{session['kernel']['id']}"
    assert server.request(f"{route}/check", "POST")[1]["report"]["facts"]["target"]["pid"] == pid
    status, answer = server.request(f"{route}/save", "POST")
    assert (status, "starts through sh" in answer["message"]) == (409, True)


def test_a_hung_driver_leaves_the_server_answering(lab):
    scenario, server = Scenario(lab, "hang=1"), Server(lab)
    stalled = until(lambda: (it := server.sample())["status"] == "stalled" and it)
    assert stalled["host"]["memory_total"]
    assert server.request("api/kernels") == (200, [])
    scenario.set("")
    until(lambda: server.sample()["status"] == "ok")
