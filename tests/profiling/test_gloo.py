"""A real job of two ranks, each of which captures itself."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import ipygpu
from ipygpu.profiling.traces import runs

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(400)]
SET_UP = """
%load_ext ipygpu
import ipygpu, os, time, torch
import torch.distributed as dist
rank = int(os.environ["JOB_RANK"])

def join(meeting):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{meeting}", rank=rank, world_size=2)

class Rows:
    def __len__(self): return 8
    def __getitem__(self, index):
        time.sleep(0.15 * rank)
        return torch.ones(16)

def train():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.utils.data.DataLoader(Rows()):
        model(batch).sum().backward()
        optimizer.step()

torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)  # the first makes slow imports
"""
BY_HAND = """
layers = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(60)))
def steps(model):
    for _ in ipygpu.steps(range(4)):
        model(torch.ones(4)).sum().backward()
        for weights in layers.parameters() if model is layers else ():
            dist.all_reduce(weights.grad)
"""


def test_two_ranks_give_a_folder_that_opens_as_their_newest_run(lab, cpu_env):
    lab.register("ml", cpu_env.python)
    kernels = [lab.kernel("ml", JOB_RANK=rank, GLOO_SOCKET_IFNAME="lo") for rank in range(2)]
    folder = lab.work / "gpu-profiles"

    def in_both(code):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda kernel: kernel.run(code), kernels))

    def newest():
        run = runs.find(folder)
        assert run.world_size == 2
        return {member.rank: str(member.path) for member in run.members}

    in_both(SET_UP)
    for code in (
        "with ipygpu.profile() as p:\n join('a'); dist.barrier(); dist.destroy_process_group()",
        "with ipygpu.profile() as p:\n join('b'); train()",
    ):
        in_both(code)
        assert newest() == {rank: kernel.value("str(p.path)") for rank, kernel in enumerate(kernels)}

    in_both("%%gpuprofile\ntrain()")
    last = {rank: kernel.json("%gpuprofile")["path"] for rank, kernel in enumerate(kernels)}
    assert newest() == last
    found = ipygpu.load_profile(folder).to_dict()
    assert [rank["rank"] for rank in found["ranks"]] == [0, 1]
    assert found["stragglers"] == [1]
    waiting, slow = (rank["parts"]["communication"] for rank in found["ranks"])
    assert waiting > 0.5 > slow

    # The advice for many small all-reduces: leave the gradients to DistributedDataParallel.
    in_both(BY_HAND)
    for model, each_step in (("layers", 120), ("torch.nn.parallel.DistributedDataParallel(layers)", 1)):
        in_both(f"model = {model}\nsteps(model)")
        in_both("%%gpuprofile\nsteps(model)")
        found = ipygpu.load_profile(folder).to_dict()
        assert found["communication"]["count"] / found["steps"]["count"] == pytest.approx(each_step, abs=0.5)

    kernels[0].run("with ipygpu.profile() as p:\n torch.ones(9).sum()")
    assert newest() == {0: kernels[0].value("str(p.path)")}
