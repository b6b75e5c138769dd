"""Kernels that the first release (commit a6876b4) saved must keep working. Never regenerate their files.

`format-1/plain` and `format-1/conda` are what its `ipygpu fix --kernel ml` wrote for the machine that `stage`
makes, in /srv/lab. The tests move them to their own folder. `format-1/xla-flags` is used as it is.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests.support import layouts
from tests.support.lab import faults

FIXTURES = Path(__file__).with_name("format-1")
SAVED_IN = "/srv/lab"
VARIABLES = "dict(__import__('os').environ)"


def stage(lab, env, kind):
    layouts.asker(env.site, without=["cusolver"])
    lab.register("ml", env.python, env={"MINE": "kept"})
    if kind == "conda":
        env.on_activation("export FROM_HOOK=yes")
        toolkit = env.move("libcufft.so*", lab.root / "cuda/lib64")
        layouts.library(toolkit / "libnvJitLink.so.12", "int older;")  # so cuFFT must be reached by a link
        lab.env["CUDA_HOME"] = toolkit.parent


def released_digest(files):
    """The release's own way, kept apart from ipygpu's code so that a change there is noticed."""
    document = json.loads(files["kernel.json"])
    record = document["metadata"]["ipygpu"]
    del record["digest"], record["folders_made"]
    hashes = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items() if name != "kernel.json"}
    links = {Path(path).name: path for path in record["links"]}
    return hashlib.sha256(json.dumps([document, hashes, links], sort_keys=True).encode()).hexdigest()


def install(lab, env, kind, name="ml-gpu"):
    """The paths are part of the digest, so moving a kernel means working that out again."""
    files = {path.name: path.read_text() for path in (FIXTURES / kind).iterdir()}
    old_digest = released_digest(files)
    assert old_digest == json.loads(files["kernel.json"])["metadata"]["ipygpu"]["digest"]
    moves = {
        f"{SAVED_IN}/ml/lib/python3.11/site-packages": str(env.site),
        "/srv/driver/lib": str(lab.driver),
        SAVED_IN: str(lab.root),
        "/usr/bin/bash": shutil.which("bash", path=lab.env["PATH"]),
        "ml-gpu": name,
    }
    for old, new in moves.items():
        files = {file: text.replace(old, new) for file, text in files.items()}
    files["kernel.json"] = files["kernel.json"].replace(old_digest, released_digest(files))
    for file, text in files.items():
        layouts.write(lab.kernels / name / file, text)
    for path in json.loads(files["kernel.json"])["metadata"]["ipygpu"]["links"]:
        (lab.kernels / name / "lib").mkdir(exist_ok=True)
        (lab.kernels / name / "lib" / Path(path).name).symlink_to(path)


@pytest.fixture
def env(make_env):
    return make_env("ml").with_ipygpu()


def opens(kernel, env, *sonames):
    return all(kernel.value(layouts.opens(env, soname)) for soname in sonames)


@pytest.mark.parametrize("kind", ["plain", "conda"])
def test_it_is_checked_started_updated_and_undone(lab, env, kind):
    stage(lab, env, kind)
    before = lab.snapshot()
    install(lab, env, kind)
    installed = lab.snapshot()
    assert faults(lab.json("check", "--kernel", "ml")) != []
    assert faults(lab.json("check", "--kernel", "ml-gpu")) == []

    kernel = lab.kernel("ml-gpu")
    assert opens(kernel, env, "libcusolver.so.11", "libcufft.so.11", "libcusparse.so.12")
    variables = kernel.value(VARIABLES)
    assert (variables["MINE"], variables.get("FROM_HOOK")) == ("kept", "yes" if kind == "conda" else None)

    assert "is up to date" in lab.json("fix", "--kernel", "ml")["summary"]
    assert lab.json("fix", "--kernel", "ml-gpu")["status"] == "unchanged"
    assert lab.snapshot() == installed
    assert lab.json("fix", "--kernel", "ml", "--undo")["status"] == "removed"
    assert lab.snapshot() == before

    install(lab, env, kind)
    layouts.asker(env.site, without=["cusolver", "cuda_cupti"])
    assert lab.json("fix", "--kernel", "ml-gpu")["status"] == "saved"
    assert lab.display_names() == {"ml": "Ml", "ml-gpu": "Ml (GPU)"}
    assert opens(lab.kernel("ml-gpu"), env, "libcusolver.so.11", "libcufft.so.11", "libcupti.so.12")
    assert lab.json("fix", "--kernel", "ml", "--undo")["status"] == "removed"
    assert lab.snapshot() == before


def test_one_with_a_name_of_its_own_keeps_its_display_name(lab, env):
    stage(lab, env, "plain")
    install(lab, env, "plain", name="mine")
    assert "is up to date" in lab.json("fix", "--kernel", "ml", "--name", "mine")["summary"]
    lab.json("fix", "--kernel", "ml")
    assert lab.display_names() == {"ml": "Ml", "mine": "Ml (GPU)", "ml-gpu": "Ml (GPU, ml-gpu)"}


def test_saving_again_parts_two_that_look_the_same(lab, env):
    stage(lab, env, "plain")
    for name in ("ml-gpu", "mine"):
        install(lab, env, "plain", name)
    assert lab.json("fix", "--kernel", "ml", "--name", "mine")["status"] == "saved"
    assert lab.display_names() == {"ml": "Ml", "ml-gpu": "Ml (GPU)", "mine": "Ml (GPU, mine)"}


def test_one_whose_environment_is_gone_is_still_understood(lab):
    shutil.copytree(FIXTURES / "xla-flags", lab.kernels / "ml-gpu")
    assert "/envs/ml/bin/python does not exist" in lab.cli("check", "--kernel", "ml-gpu").stderr
    assert lab.json("fix", "--kernel", "ml", "--undo")["status"] == "removed"
