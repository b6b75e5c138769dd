"""Only the error that CUPTI returned counts. The lines are worded as Kineto and XLA word them."""

import pytest

from ipygpu.doctor.report import Report
from ipygpu.doctor.rules.trials import cupti_refusal
from ipygpu.facts import Trial
from tests.support.staged import facts


def kineto(error):
    return (
        f"WARNING:2026-01-01 10:00:00 7:7 init.cpp:102] function cbapi.getCuptiStatus() failed with error {error}",
        "WARNING:2026-01-01 10:00:00 7:7 init.cpp:103] CUPTI initialization failed - "
        "CUDA profiler activities will be missing",
        "INFO:2026-01-01 10:00:00 7:7 init.cpp:105] If you see CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, refer to "
        "https://developer.nvidia.com/nvidia-development-tools-solutions-err-nvgpuctrperm-cupti",
    )


def xla(error):
    return (f"E0000 00:00:1.5 7 cupti_error_manager.cc:194] cuptiSubscribe: error {error}",)


def finding_for(log):
    [finding] = Report(facts(trials={"tensorflow": Trial(on_gpu=True, gpu_events=0, log=log)})).findings
    return finding


@pytest.mark.parametrize(
    ("log", "error"),
    [
        (kineto("CUPTI_ERROR_UNKNOWN (999)"), "CUPTI_ERROR_UNKNOWN (999)"),
        (kineto("CUPTI_ERROR_NOT_INITIALIZED (15)"), "CUPTI_ERROR_NOT_INITIALIZED (15)"),
        (xla("15: CUPTI_ERROR_NOT_INITIALIZED"), "CUPTI_ERROR_NOT_INITIALIZED"),
        (xla("999: "), "error 999"),
    ],
)
def test_an_error_with_no_known_cause_is_reported_as_it_is(log, error):
    finding = finding_for(log)
    assert finding.code == "profile-empty"
    assert finding.fix.text.startswith(f"CUPTI returned {error}. ipygpu knows no cause")
    assert "PRIVILEGES" not in str(finding)


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (kineto("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES (35)"), "only administrators"),
        (xla("35: CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"), "only administrators"),
        (("host: Insufficient privilege to run libcupti (you need root permission).",), "only administrators"),
        (kineto("CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES (40)"), "virtual GPU"),
        (kineto("CUPTI_ERROR_UNKNOWN (999)") + xla("39: CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"), "another"),
    ],
)
def test_a_real_refusal_is_recognised_beside_the_hint(log, words):
    finding = finding_for(log)
    assert finding.code == "cupti-refused"
    assert words in finding.title


@pytest.mark.parametrize("line", [kineto("")[-1], "Insufficient privileges to write the cache"])
def test_a_mention_is_not_a_refusal(line):
    assert cupti_refusal(facts(), None, line) is None
