"""A whole framework in one file. The tests copy it into ipygpu/frameworks/."""

from ipygpu.facts import Build, Request
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.check import Checker
from ipygpu.frameworks.base.framework import ErrorPattern, Framework
from ipygpu.system.files import read_text


def safe_mode(facts):
    if facts.now.get("MADEUP_SAFE_MODE"):
        evidence = (Evidence("set", "MADEUP_SAFE_MODE"),)
        yield Finding("madeup-safe-mode", "error", "MadeUp is in safe mode.", evidence, Fix("Unset it."), "madeup")


class MadeUpChecker(Checker):
    variables = ("MADEUP_SAFE_MODE",)
    rules = (safe_mode,)

    def read_build(self, location, packages, system):
        return Build("madeup", read_text(location, "VERSION"), location, has_cuda=True, cuda=(12,))

    def load_plan(self, build, interpreter, system):
        return [Request(("libcufft.so.11",))]


class MadeUp(Framework):
    name = "madeup"
    title = "MadeUp"

    def checker(self):
        return MadeUpChecker(self.name)

    def error_patterns(self):
        return (ErrorPattern("madeup has no device"),)


FRAMEWORK = MadeUp()
