"""Every command that a finding can print is run by a test, or has a cited source.

Two views are checked. The source gives every place that makes a command, reached or not, and each must be in
followed_commands.py or system_commands.py. The staged cases give the findings, and each code needs a test's mark.
"""

import ast
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import ipygpu
from ipygpu.doctor.rules import judge
from ipygpu.facts import Target
from ipygpu.findings import Finding, Fix
from tests.commands import tracing
from tests.commands.followed_commands import FOLLOWED
from tests.commands.system_commands import SOURCES, cited_as
from tests.doctor.rules.test_platforms import EVERYTHING, on, restaged
from tests.gpumem import test_causes

PACKAGE, TESTS = Path(ipygpu.__file__).parent, Path(__file__).parents[1]


def read_marks(folder):
    """The codes that each test says it follows. A test that needs a GPU does not count, since it is seldom run."""
    marks = {}
    for path in folder.rglob("test_*.py"):
        module = ast.parse(path.read_text(encoding="utf-8"))
        for_all = [line for line in module.body if isinstance(line, ast.Assign) and "pytestmark" in ast.unparse(line)]
        for test in (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)):
            names = {ast.unparse(node) for line in (*for_all, *test.decorator_list) for node in ast.walk(line)}
            if not test.name.startswith("test_") or names & {"pytest.mark.gpu", "pytest.mark.skip"}:
                continue
            for call in (node for line in test.decorator_list for node in ast.walk(line)):
                if isinstance(call, ast.Call) and ast.unparse(call.func) == "pytest.mark.follows":
                    marks.setdefault(test.name, set()).update(map(ast.literal_eval, call.args))
    return marks


def uncited(sites):
    return Counter(f"{site.place}: {site.what}" for site in sites if not cited_as(site.what, site.place))


def listed():
    return Counter(line for lines in FOLLOWED.values() for line in lines)


def unfollowed(findings, marks):
    followed = set().union(*marks.values())
    return {
        (finding.code, command)
        for finding in findings
        for command in finding.fix.commands or ["%gpufix"] * finding.fix.automatic
        if finding.code not in followed and not cited_as(command, finding.code)
    }


@pytest.fixture(scope="module")
def marks():
    return read_marks(TESTS)


@pytest.fixture(scope="module")
def sites():
    return tracing.sites(PACKAGE)


def test_every_place_that_makes_a_command_has_a_test_or_a_source(sites):
    missing = "\n".join((uncited(sites) - listed()).elements())
    assert not missing, f"Run each in a test and add it to followed_commands.py, or cite a source:\n{missing}"


def test_the_tables_have_nothing_that_is_gone(sites):
    assert list(listed() - uncited(sites)) == []
    assert set(SOURCES) == {cited_as(site.what, site.place) for site in sites} - {None}


def test_each_listed_test_exists_and_has_the_mark(marks):
    assert [test for test in FOLLOWED if not marks.get(test)] == []


def test_each_source_has_an_address_and_says_something():
    assert all(source.url.startswith("https://") and source.says.endswith(".") for source in SOURCES.values())


def test_every_staged_finding_with_a_command_is_followed_or_cited(marks):
    in_a_shell = [replace(staged, target=Target("python", "/")) for staged in EVERYTHING]
    elsewhere = [restaged(staged, platform) for staged in EVERYTHING for platform in ("Windows", "WSL")]
    in_a_job = [on(staged, platforms=("slurm-job",)) for staged in EVERYTHING]
    findings = [
        finding for staged in (*EVERYTHING, *in_a_shell, *elsewhere, *in_a_job) for finding in judge(staged).findings
    ]
    findings += filter(None, (test_causes.diagnose(error, memory) for error, memory, _ in test_causes.CASES.values()))
    assert unfollowed(findings, marks) == set()


# The gate's own tests. Each adds a command to a copy of the source, as a later change might.

NEW_RULE = """
def new_rule(facts):
    if facts.hostname == "a machine that no case stages":
        {}
"""
NEW_COMMANDS = [
    ("doctor/rules/devices.py", 'yield Finding("new", "info", "T.", (), Fix("Do:", ("make it",)))', "make it"),
    ("doctor/rules/devices.py", 'yield Fix("Do:", commands=(f"rm {facts}",))', "rm {}"),
    ("doctor/rules/devices.py", 'lines = []; lines.append("late"); yield Fix("Do:", tuple(lines))', "late"),
    ("doctor/rules/devices.py", 'yield replace(facts.fix, commands=("swapped",))', "swapped"),
    ("doctor/rules/devices.py", 'yield Fix("Run `sudo udevadm trigger`.")', "sudo udevadm trigger"),
    ("doctor/rules/devices.py", "yield fixes.offer(facts, None)", "offer(...)"),
    ("doctor/rules/mig.py", 'yield driver_fixes.repair(facts, "Do:", ("sudo make it",))', "sudo make it"),
    ("gpumem/oom/causes.py", 'yield Fix("Do:", (FREE_COMMAND,))', "%gpumem --free"),
    ("frameworks/jax/memory.py", 'yield Setting("NEW_ONE", "yes")', "Setting(NEW_ONE yes)"),
]
# Each is put in front of a command that the finding has already.
SECOND_COMMANDS = [
    ("profiling/advisors/coverage.py:_mark_the_loop", '"import ipygpu"', '"second()"', "second()"),
    ("doctor/rules/driver.py:_mismatch", '"sudo reboot"', '"sudo halt"', "sudo halt"),
    ("doctor/rules/driver.py:_hidden", "fixes.set_variable(", 'fixes.set_variable(facts, "A", "")', "set_variable(A )"),
    (
        "doctor/rules/settings.py:disabled",
        "fixes.set_variable(facts, variable",
        "fixes.set_variable(*other)",
        "set_variable()",
    ),
]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(PACKAGE, tmp_path / "ipygpu", ignore=shutil.ignore_patterns("__pycache__"))


def newly_caught(copy, sites):
    return sorted((uncited(tracing.sites(copy)) - (listed() | uncited(sites))).elements())


def test_the_gate_catches_a_command_that_no_case_reaches(copy, sites):
    for file, line, _ in NEW_COMMANDS:
        with (copy / file).open("a", encoding="utf-8") as source:
            source.write(NEW_RULE.format(line))
    assert newly_caught(copy, sites) == sorted(f"{file}:new_rule: {what}" for file, _, what in NEW_COMMANDS)


def test_the_gate_catches_a_second_command_for_a_finding(copy, sites):
    for place, first, second, _ in SECOND_COMMANDS:
        path = copy / place.partition(":")[0]
        path.write_text(path.read_text(encoding="utf-8").replace(first, f"{second}, {first}"), encoding="utf-8")
    assert newly_caught(copy, sites) == sorted(f"{place}: {what}" for place, _, _, what in SECOND_COMMANDS)


def test_the_gate_catches_a_finding_with_no_mark(tmp_path):
    (tmp_path / "test_some.py").write_text("""
@pytest.mark.follows("followed")
def test_one(): ...
@pytest.mark.gpu
@pytest.mark.follows("only-on-a-gpu")
def test_two(): ...
""")
    fixes = {
        "followed": Fix("Do:", ("this",)),
        "cited": Fix("Do:", ("sudo reboot",)),
        "partly-cited": Fix("Do:", ("sudo reboot", "that")),
        "only-on-a-gpu": Fix("Do:", ("this",)),
        "automatic": Fix("Run %gpufix.", automatic=True),
        "words-alone": Fix("Wait."),
    }
    findings = [Finding(code, "error", "Title.", (), fix) for code, fix in fixes.items()]
    assert unfollowed(findings, read_marks(tmp_path)) == {
        ("partly-cited", "that"),
        ("only-on-a-gpu", "this"),
        ("automatic", "%gpufix"),
    }
