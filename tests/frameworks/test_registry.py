"""A framework is one file or folder, and nothing else knows its name."""

import ast
import shutil
from pathlib import Path

import pytest

import ipygpu
from ipygpu import frameworks
from tests.support import layouts
from tests.support.lab import faults

PACKAGE = Path(ipygpu.__file__).parent


@pytest.fixture
def kernel(lab, env):
    """It runs a copy of ipygpu that has one more file, in an environment that has the made-up framework."""
    shutil.copytree(PACKAGE, lab.root / "copy/ipygpu")
    shutil.copy(Path(__file__).with_name("madeup.py"), lab.root / "copy/ipygpu/frameworks")
    layouts.write(env.site / "madeup/__init__.py", "")
    layouts.write(env.site / "madeup/VERSION", "1.2")
    return lab.kernel_in(env.with_ipygpu(), PYTHONPATH=lab.root / "copy")


def test_a_new_framework_is_checked_and_repaired(kernel):
    report = kernel.json("%gpucheck")
    assert report["frameworks"] == {
        "tensorflow": {"version": "2.21.0", "gpu": "ready"},
        "madeup": {"version": "1.2", "gpu": "blocked"},
    }
    assert report["findings"][0]["title"] == "cuFFT is installed, but MadeUp does not look where it is."
    assert kernel.json("%gpufix")["status"] == "repaired"
    kernel.run("import madeup")
    assert kernel.run("%gpucheck --framework madeup --run").text.startswith("✓ MadeUp 1.2 is ready")


def test_its_own_rule_and_error_pattern_are_used(kernel):
    kernel.run("%gpufix\n%env MADEUP_SAFE_MODE=1")
    assert faults(kernel.json("%gpucheck")) == ["madeup-safe-mode"]
    assert "MadeUp is in safe mode" in kernel.run("raise RuntimeError('madeup has no device')", ok=False).text


def test_the_features_that_it_lacks_still_work_or_say_so(kernel):
    kernel.run("import madeup")
    assert kernel.json("%gpumem")["holders"] == []
    refusal = kernel.run("%%gpuprofile --framework madeup\npass", ok=False)
    assert "MadeUp" in refusal.stream("stderr")
    assert "Traceback" not in refusal.stream("stderr")


def test_no_other_code_names_a_framework():
    """Sentences may mention one. A string that is the name itself could only serve as a key."""
    names = frameworks.names_and_titles()
    own_folders = [PACKAGE / "frameworks" / name for name in (*frameworks.registered(), "libraries")]
    found = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        if not set(path.parents) & set(own_folders)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.partition(".")[0] in names
    ]
    assert found == []
