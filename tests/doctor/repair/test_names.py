"""No two kernels may look the same in Jupyter's kernel picker."""

import pytest

from tests.support import layouts


@pytest.fixture
def env(env):
    layouts.asker(env.site, without=["cusolver"])
    return env.with_ipygpu()


@pytest.mark.parametrize("order", [["", "--name mine"], ["--name mine", ""]], ids=["default first", "named first"])
def test_two_saves_of_one_kernel(lab, env, order):
    kernel = lab.kernel_in(env)
    assert [kernel.json(f"%gpufix --save {options}")["status"] for options in order] == ["saved", "saved"]
    assert lab.display_names() == {"ml": "Ml", "ml-gpu": "Ml (GPU)", "mine": "Ml (GPU, mine)"}
    saved = lab.snapshot()
    for options in order:
        assert "is up to date" in kernel.json(f"%gpufix --save {options}")["summary"]
    assert lab.snapshot() == saved


def test_a_save_of_a_saved_kernel(lab, env):
    lab.register("ml", env.python)
    lab.json("fix", "--kernel", "ml")
    lab.json("fix", "--kernel", "ml-gpu", "--name", "mine")
    lab.json("fix", "--kernel", "mine", "--name", "yours")
    names = {"ml": "Ml", "ml-gpu": "Ml (GPU)", "mine": "Ml (GPU, mine)", "yours": "Ml (GPU, yours)"}
    assert lab.display_names() == names

    layouts.asker(env.site, without=["cusolver", "cufft"])
    assert lab.json("fix", "--kernel", "mine")["status"] == "saved"
    assert lab.display_names() == names


def test_other_kernels_have_the_names_already(lab, env):
    lab.register("ml", env.python)
    lab.register("other", env.python, display_name="Ml (GPU)")
    layouts.write(lab.kernels / "broken/kernel.json", "{")
    shared = lab.register("shared", env.python, display_name="Ml (GPU, ml-gpu)")
    (lab.root / "site/kernels").mkdir(parents=True)
    shared.rename(lab.root / "site/kernels/shared")
    lab.env["JUPYTER_PATH"] = lab.root / "site"
    assert "“Ml (GPU, ml-gpu 2)”" in lab.json("fix", "--kernel", "ml")["summary"]
    assert "“Ml (GPU, ml-gpu 2)” is already saved" in lab.json("fix", "--kernel", "ml")["summary"]


def test_two_environments_in_folders_of_one_name(lab, make_env):
    first, second = (make_env(f"{parent}/ml").with_ipygpu() for parent in ("first", "second"))
    lab.json("fix", "--python", first.python)
    lab.json("fix", "--python", second.python, "--name", "second")
    assert lab.display_names() == {"ml-gpu": "ml (GPU)", "second": "ml (GPU, second)"}
