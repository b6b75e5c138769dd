"""What is learned about the installed packages."""

import pytest

from ipygpu.doctor.gather import distributions, packages
from ipygpu.facts import Interpreter
from tests.support import layouts


@pytest.mark.parametrize(("twin", "expected"), [("nvidia-nccl-cu13", ("xgboost 3.0.5",)), ("nvidia-cudnn-cu13", ())])
def test_who_requires_a_wheel_is_found_where_it_is_installed_for_two_versions_of_cuda(tmp_path, twin, expected):
    layouts.distribution(tmp_path, "xgboost", "3.0.5", requires=['nvidia_nccl_cu12; platform_system == "Linux"'])
    layouts.distribution(tmp_path, "other", "1.0", requires=["nvidia-nccl-cu12-extras"])
    layouts.distribution(tmp_path, "nvidia-nccl-cu12", "2.29.3")
    layouts.distribution(tmp_path, twin, "2.30.7")
    found = packages.installed(distributions.find(Interpreter("python", "", "", "3.12.1", (str(tmp_path),))))
    assert {package.name: package.required_by for package in found} == {"nvidia-nccl-cu12": expected, twin: ()}
