"""A capture and TensorBoard beside older TensorFlow, whose pins are easy to break. It runs on the CPU."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.hardware.packages import IPYKERNEL
from tests.support import needs

INSTALLS = "tensorflow-2.1"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]
FIT = """%%gpuprofile
import numpy as np, tensorflow as tf
model = tf.keras.Sequential([tf.keras.Input((8,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((900, 8)), np.ones((900, 1)), verbose=0);
"""


def test_the_printed_install_command_leaves_tensorflow_working(lab, env, install):
    before = set(env.site.glob("*.dist-info"))
    pip = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", env.python]
    subprocess.run([*pip, Path(__file__).parents[2], IPYKERNEL], check=True)
    assert before < set(env.site.glob("*.dist-info"))
    kernel = lab.kernel_in(env, LD_LIBRARY_PATH=None)
    kernel.run(FIT)
    assert kernel.json("%gpuprofile")["steps"]["count"] >= 17

    command = kernel.run("%gpuprofile --tensorboard", ok=False).stream("stderr").strip().splitlines()[-1]
    if install == "tensorflow-2.10.1":
        assert "from another environment" in command
        return
    done = lab.run("sh", "-c", command, PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin", **needs.package_sources())
    assert done.returncode == 0, done.stderr
    url = kernel.run("%gpuprofile --tensorboard").text.split()[1].partition("#")[0]
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    browser.open(url).close()
    with browser.open(f"{url}data/plugins_listing") as listing:
        assert json.load(listing)["profile"]["enabled"]
    kernel.restart()
    kernel.run("%load_ext ipygpu")
    kernel.run(FIT)
