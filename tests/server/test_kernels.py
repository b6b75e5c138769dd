"""What the server says of its kernels: their names, their cells, what outlives them, and whether they can be saved."""

import shlex
import sys
import time

import psutil
import pytest

from ipygpu.monitor.kernels import short_names
from tests.support import layouts
from tests.support.lab import KERNEL_ARGUMENTS, faults
from tests.support.servers import Scenario, Server, until

WORKER = """
import ctypes, os, sys, time
ctypes.CDLL("libcuda.so.1")
with open(sys.argv[1] + ".new", "w") as file:
    file.write(str(os.getpid()))
os.rename(file.name, sys.argv[1])
time.sleep(120)
"""
# The last one keeps the kernel busy.
CHILDREN = {
    "plain": "subprocess.Popen([sys.executable, 'worker.py', 'plain'])",
    "detached": "subprocess.Popen([sys.executable, 'worker.py', 'detached'], start_new_session=True)",
    "background": "os.system(f'{sys.executable} worker.py background &')",
    "orphan": "subprocess.run([sys.executable, '-c', 'import subprocess, sys; "
    'subprocess.Popen([sys.executable, "worker.py", "orphan"])\'])',
    "shell": "!{sys.executable} worker.py shell",
}
WRAPPER = ["/bin/sh", "-c", '"$@"; exit', "sh"]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["a/train.ipynb", "a/test.ipynb"], ["train.ipynb", "test.ipynb"]),
        (["x/a/train.ipynb", "x/b/train.ipynb"], ["a/train.ipynb", "b/train.ipynb"]),
        (["a/run/t.ipynb", "b/run/t.ipynb", "c/t.ipynb"], ["a/run/t.ipynb", "b/run/t.ipynb", "c/t.ipynb"]),
        (["t.ipynb", "a/t.ipynb", "b/a/t.ipynb"], ["t.ipynb", "a/t.ipynb", "b/a/t.ipynb"]),
    ],
)
def test_a_notebook_is_named_by_as_much_of_its_path_as_tells_it_apart(paths, names):
    assert list(short_names(paths).values()) == names


def test_only_a_cell_moves_a_kernels_clock_and_a_crash_ends_its_cell(lab):
    server = Server(lab, "--KernelRestarter.time_to_dead=0.3")
    session, client, pid = server.holder("a/train.ipynb")

    def kernel(**wanted):
        def matching():
            kernels = server.request("ipygpu/api/kernels")[1]["kernels"]
            return next((kernel for kernel in kernels if wanted.items() <= kernel.items()), None)

        return until(matching)

    began = time.time()
    client.execute("pass", reply=True)
    idle = until(lambda: ((found := kernel(state="idle"))["since"] or 0) > began and found)
    assert idle == {
        "pid": pid,
        "name": "train.ipynb",
        "notebook": "a/train.ipynb",
        "kernel_id": session["kernel"]["id"],
        "state": "idle",
        "since": idle["since"],
        "cell": None,
    }
    client.complete("impor", reply=True)
    client.history(hist_access_type="tail", n=1, reply=True)
    client.execute("", reply=True, store_history=False)
    client.execute("import time; time.sleep(60)", silent=True)
    assert kernel(state="busy")["cell"] is None
    server.request(f"api/kernels/{idle['kernel_id']}/interrupt", "POST")
    assert kernel(state="idle") == idle

    client.execute("time.sleep(60)")
    assert kernel(cell=3)["since"] > idle["since"]
    psutil.Process(pid).kill()
    restarted = until(lambda: (found := kernel())["pid"] != pid and found)
    assert (restarted["since"], restarted["cell"]) == (None, None)
    client = server.client(idle["kernel_id"])
    # The server may not have heard the first cell, since it takes a moment to connect again.
    until(lambda: client.execute("pass", reply=True) and kernel()["since"])


def test_the_survivors_are_the_processes_that_a_real_shutdown_leaves(lab):
    layouts.write(lab.work / "worker.py", WORKER)
    lab.register("wrapped", None, [*WRAPPER, sys.executable, *KERNEL_ARGUMENTS])
    scenario, server = Scenario(lab), Server(lab)
    session, client, kernel_pid = server.holder("train.ipynb", "wrapped")
    client.execute("\n".join(CHILDREN.values()))
    until(lambda: all((lab.work / name).exists() for name in CHILDREN))
    pids = {name: int((lab.work / name).read_text()) for name in CHILDREN} | {"kernel": kernel_pid}
    processes = [psutil.Process(pid) for pid in pids.values()]
    lab.on_close(lambda: [process.kill() for process in processes if process.is_running()])
    scenario.set(f"count=2;procs={','.join(f'{pid}:5' for pid in pids.values())}")
    until(lambda: [len(device["holders"][0]["pids"]) for device in server.sample()["devices"]] == [len(pids)] * 2)

    kernel_id = session["kernel"]["id"]
    told = server.request(f"ipygpu/api/kernels/{kernel_id}/survivors")[1]["processes"]
    staying = sorted([pids["detached"], pids["background"]])
    assert told == [{"pid": pid, "name": "python worker.py", "memory_used": 10 * 2**20} for pid in staying]
    server.request(f"api/kernels/{kernel_id}", "DELETE")
    until(lambda: not any(is_alive(pid) for pid in pids.values() if pid not in staying))
    assert all(map(is_alive, staying))

    def names(sample):
        return {holder["name"] for holder in sample["devices"][0]["holders"]}

    expected = {f"python worker.py from train.ipynb ({pid})" for pid in staying}
    until(lambda: expected <= names(server.sample()))
    assert expected <= names(lab.json("watch", "--once"))


def test_a_check_from_outside_does_not_call_a_kernel_ready_whose_cell_hid_the_gpus(lab, env):
    kernel = lab.kernel_in(env.with_ipygpu())
    kernel.run("import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    headline = lab.cli("check", "--pid", kernel.pid).stdout.splitlines()[0]
    assert headline.startswith("? Unless a cell has changed os.environ, TensorFlow")
    assert faults(kernel.json("%gpucheck")) == ["devices-hidden"]


def test_a_wrapped_kernel_is_offered_a_first_cell_that_works_and_no_saving(lab, env):
    lab.bashrc(f"export LD_LIBRARY_PATH={env.move('libcufft.so*', lab.home / 'cuda')}")
    lab.register("wrapped", None, [*WRAPPER, str(env.with_ipygpu().python), *KERNEL_ARGUMENTS])
    server = Server(lab)
    session, _, _ = server.holder("train.ipynb", "wrapped")
    answer = server.request(f"ipygpu/api/kernels/{session['kernel']['id']}/check", "POST")[1]
    fix = answer["report"]["findings"][0]["fix"]
    assert (answer["can_save"], fix["commands"]) == (False, [])
    assert "%gpufix in its first cell" in fix["text"]
    assert str(lab.home) not in answer["markdown"]

    kernel = lab.kernel("wrapped")
    kernel.run("%load_ext ipygpu")
    assert "--save" not in kernel.json("%gpucheck")["findings"][0]["fix"]["text"]
    kernel.run("%gpufix")
    assert faults(kernel.json("%gpucheck")) == []


@pytest.mark.follows("wrong-environment")
def test_a_wrapped_kernel_in_the_wrong_environment_is_offered_a_new_kernel_that_works(lab, env, make_env):
    lab.bashrc(f'export PATH="{env.with_ipygpu().python.parent}:$PATH"')
    bare = make_env("bare", tensorflow=False).with_ipygpu()
    lab.register("wrapped", None, [*WRAPPER, str(bare.python), *KERNEL_ARGUMENTS])
    kernel = lab.kernel("wrapped")
    kernel.run("%load_ext ipygpu")
    (command,) = kernel.json("%gpucheck")["findings"][0]["fix"]["commands"]
    saved = lab.json(*shlex.split(command)[1:])["kernel"]
    repaired = lab.kernel(saved)
    repaired.run("%load_ext ipygpu")
    assert repaired.json("%gpucheck")["frameworks"]["tensorflow"]["gpu"] == "ready"
