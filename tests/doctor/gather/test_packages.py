"""What is learned about the installed packages."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipygpu.doctor.gather import distributions, packages
from ipygpu.facts import Interpreter
from ipygpu.frameworks.base.requirements import admits, is_plainly_met
from tests.support import layouts
from tests.support.properties import untimed


@pytest.mark.parametrize(("twin", "expected"), [("nvidia-nccl-cu13", ("xgboost 3.0.5",)), ("nvidia-cudnn-cu13", ())])
def test_who_requires_a_wheel_is_found_where_it_is_installed_for_two_versions_of_cuda(tmp_path, twin, expected):
    layouts.distribution(tmp_path, "xgboost", "3.0.5", requires=['nvidia_nccl_cu12; platform_system == "Linux"'])
    layouts.distribution(tmp_path, "other", "1.0", requires=["nvidia-nccl-cu12-extras"])
    layouts.distribution(tmp_path, "nvidia-nccl-cu12", "2.29.3")
    layouts.distribution(tmp_path, twin, "2.30.7")
    found = packages.installed(distributions.find(Interpreter("python", "", "", "3.12.1", (str(tmp_path),))))
    assert {package.name: package.required_by for package in found} == {"nvidia-nccl-cu12": expected, twin: ()}


NUMBERS = st.lists(st.sampled_from(["0", "00", "1", "2", "10"]), min_size=2, max_size=4).map(".".join)
VERSIONS = st.builds(str.__add__, NUMBERS, st.sampled_from(["", "", "", "rc1", ".post1", ".dev0"]))
BOUNDS = st.builds(str.__add__, st.sampled_from(["<", "<=", "==", "!=", ">=", ">", "~="]), VERSIONS)


@untimed
@given(st.lists(BOUNDS, max_size=2), VERSIONS)
def test_the_quick_look_at_a_requirement_never_passes_what_packaging_refuses(bounds, version):
    requirement = f"numpy{','.join(bounds)}"
    is_plain = not any(map(str.isalpha, requirement[5:] + version)) and "~" not in requirement
    assert is_plainly_met(requirement, version) == (admits(requirement, version) and (is_plain or not bounds))
