"""What `ipygpu watch` calls a notebook, with real Jupyter servers."""

import json
import select
import socket
import sys

import psutil

from tests.support import jupyter_app, needs
from tests.support.servers import TOKEN, Scenario, Server, until
from tests.support.terminal import WATCH, Terminal

HOLD = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(flush=True); input()"
START_CHILD = f"child = subprocess.Popen([sys.executable, '-c', {HOLD!r}], stdin=-1, stdout=-1); child.stdout.read(1)"
RUNTIME = ".local/share/jupyter/runtime"


def holders(lab, **variables):
    done = lab.cli("watch", "--once", "--json", **variables)
    assert (done.returncode, done.stderr) == (0, "")
    assert TOKEN not in done.stdout
    return {holder["name"]: holder["memory_used"] >> 20 for holder in json.loads(done.stdout)["devices"][0]["holders"]}


def test_notebooks_are_named_as_in_the_sidebar_and_else_as_their_processes_show(lab):
    scenario, server = Scenario(lab), Server(lab)
    session, client, first = server.holder("a/train.ipynb")
    _, _, second = server.holder("b/train.ipynb")
    reply = client.execute(START_CHILD, user_expressions={"pid": "child.pid"}, reply=True, timeout=60)["content"]
    child = reply["user_expressions"]["pid"]["data"]["text/plain"]
    scenario.set(f"used_mib=700;procs={first}:100,{child}:200,{second}:400")
    as_started = {f"train.ipynb ({first})": 300, f"train.ipynb ({second})": 400}

    with socket.create_server(("127.0.0.1", 0)) as bystander:
        port = bystander.getsockname()[1]
        proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{port}")
        terminal = Terminal(lab, *WATCH, JUPYTER_RUNTIME_DIR=lab.root / "elsewhere", **proxies)
        terminal.shows("300 MiB  a/train.ipynb  idle for", "400 MiB  b/train.ipynb  idle for")
        client.execute("import time; time.sleep(600)")
        server.request(f"api/sessions/{session['id']}", "PATCH", {"path": "a/renamed.ipynb", "name": "renamed.ipynb"})
        terminal.shows("300 MiB  renamed.ipynb  busy for", "400 MiB  train.ipynb    idle for")

        ours = until(lambda: (sample := lab.json("watch", "--once"))["devices"][0]["holders"][0]["state"] and sample)
        theirs = until(lambda: (sample := server.sample())["devices"] and sample)
        assert list(ours) == list(theirs)
        assert ours["devices"] == theirs["devices"]

        stopped = psutil.Process(server.process.pid)
        stopped.suspend()
        try:
            assert holders(lab) == as_started
            terminal.shows(*as_started, without=["busy for", "idle for"])
        finally:
            stopped.resume()
        terminal.shows("renamed.ipynb")

        # A file whose port has since gone to another program.
        file = lab.home / RUNTIME / f"jpserver-{server.process.pid}.json"
        details = json.loads(file.read_text())
        file.write_text(json.dumps(details | {"port": port, "url": f"http://127.0.0.1:{port}/"}))
        assert holders(lab) == as_started
        assert not select.select([bystander], [], [], 0)[0], "it was contacted"
    file.write_text('{"port": ')
    assert holders(lab) == as_started
    assert TOKEN.encode() not in terminal.received


def test_a_server_without_the_extension_is_asked_once(lab):
    server = Server(lab, "--ServerApp.jpserver_extensions=ipygpu=False")
    _, _, pid = server.holder("train.ipynb")
    series = lab.start(*WATCH, "--json", "--log", "gpu.csv", STANDIN=f"procs={pid}:100")
    until(lambda: "ipygpu/api/kernels" in server.log.read_text())
    for _ in range(3):
        assert json.loads(series.stdout.readline())["devices"][0]["holders"][0]["name"] == f"train.ipynb ({pid})"
    assert server.log.read_text().count("404 GET /user/a/ipygpu/api/kernels") == 1


def test_a_server_on_a_unix_socket_with_tls(lab, tmp_path_factory):
    path = tmp_path_factory.mktemp("socket") / "s"  # a socket's path must be short
    certificate = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=host", "-keyout", "key", "-out", "cert"]
    assert lab.run(needs.program("openssl"), "req", *certificate).returncode == 0
    # A kernel with no connection file in its arguments, which ends when its server does.
    code = "import ctypes, os, psutil; ctypes.CDLL('libcuda.so.1'); os.mkdir(f'pid-{os.getpid()}'); "
    lab.register("holder", None, argv=[sys.executable, "-c", code + "psutil.Process().parent().wait()"])
    options = [f"--sock={path}", "--certfile=cert", "--keyfile=key", f"--IdentityProvider.token={TOKEN}"]
    server = lab.start(*jupyter_app.command("jupyter_server", sys.executable), "--allow-root", *options)
    lab.on_close(lambda: (server.kill(), server.wait()))
    until(lambda: path.exists() and (lab.home / RUNTIME / f"jpserver-{server.pid}.json").exists())
    model = {"path": "train.ipynb", "name": "train.ipynb", "type": "notebook", "kernel": {"name": "holder"}}
    request = ["--unix-socket", path, "-H", f"Authorization: token {TOKEN}", "--data", json.dumps(model)]
    lab.run(needs.program("curl"), "--insecure", *request, "https://localhost/api/sessions")
    pid = until(lambda: next(lab.work.glob("pid-*"), None)).name.removeprefix("pid-")
    until(lambda: holders(lab, STANDIN=f"procs={pid}:100") == {"train.ipynb": 100})

    with socket.socket(socket.AF_UNIX) as other:  # another program has taken the socket's name
        path.unlink()
        other.bind(str(path))
        other.listen()
        assert holders(lab, STANDIN=f"procs={pid}:100") == {f"train.ipynb ({pid})": 100}
        with other.accept()[0] as connection:
            assert connection.recv(1) == b""
