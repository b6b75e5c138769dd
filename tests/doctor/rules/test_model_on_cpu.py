"""A model on the CPU is worth a word only where a GPU is ready for it."""

from dataclasses import replace

import pytest

from ipygpu.facts import Lookup, Progress
from ipygpu.frameworks.torch.rules import model_on_cpu
from tests.support.staged import facts, install


def torch(gpus=1, lookups=None, **build):
    progress = Progress("listed", gpus, models_on_cpu=("net", "critic"))
    more = {"lookups": lookups} if lookups else {}
    return install("torch", "2.14.1", build={"cuda": (13, 0), **build}, progress=progress, **more)


def test_every_model_is_named():
    (finding,) = model_on_cpu(facts(torch()))
    assert finding.title == "The models `net` and `critic` are on the CPU, although a GPU is ready."
    assert finding.fix.commands == ("net.to('cuda')", "critic.to('cuda')")


@pytest.mark.parametrize(
    "staged",
    [
        facts(torch(has_cuda=False, cuda=None)),
        facts(torch(gpus=0)),
        facts(torch(binaries=(120,), ptx=())),
        facts(torch(lookups=(Lookup("libcublas.so.13"),))),
        replace(facts(torch(gpus=None)), cuda=None, nvml=None),
    ],
)
def test_nothing_is_said_where_moving_it_would_fail(staged):
    assert list(model_on_cpu(staged)) == []
