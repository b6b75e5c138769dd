"""Decides whether an error is about memory, and who raised it. The words themselves are each framework's to read."""

from __future__ import annotations

from dataclasses import replace

from ipygpu import frameworks
from ipygpu.frameworks.base.memory import Failure
from ipygpu.frameworks.base.out_of_memory import read_cuda_error
from ipygpu.gpumem.oom import other_libraries
from ipygpu.system import exceptions


def read_error(error: BaseException) -> Failure | None:
    found = find_in_chain(error)
    return found[0] if found else None


def find_in_chain(error: BaseException) -> tuple[Failure, BaseException] | None:
    """Each error in a chain is read by itself, so that one library's words never get another's name."""
    read = (
        (read_message(exceptions.message_of(link), _raising_package(link)), link) for link in exceptions.chain(error)
    )
    failures = [(failure, link) for failure, link in read if failure]
    return min(failures, key=lambda pair: _vagueness(pair[0]), default=None)


def read_message(text: str, package: str | None = None) -> Failure | None:
    """`package` is the one that raised the error, where that is known."""
    readers = {
        name: reader for name, framework in frameworks.registered().items() if (reader := framework.out_of_memory())
    }
    for reader in readers.values():
        if failure := reader.read_own_words(text):
            return failure
    if failure := other_libraries.read_own_words(text):
        return failure

    shared = {name: failure for name, reader in readers.items() if (failure := reader.read_shared_words(text))}
    failure = min(filter(None, [*shared.values(), read_cuda_error(text)]), key=_vagueness, default=None)
    if failure is None:
        return None
    if package is None:
        return replace(failure, suspects=tuple(shared))
    if framework := _framework_of(package):
        return replace(failure, framework=framework)
    return replace(failure, library=other_libraries.TITLES.get(package, failure.library))


def _vagueness(failure: Failure) -> tuple[bool, bool, bool]:
    """Sorts first the failure that says outright that memory ran out, then how much, and then whose."""
    return failure.disguise is not None, failure.asked is None, not (failure.framework or failure.library)


def _framework_of(package: str) -> str | None:
    framework = frameworks.of_package(package)
    return framework.name if framework and not framework.is_front_end else None


def _raising_package(error: BaseException) -> str | None:
    package = str(type(error).__module__).partition(".")[0]
    if package not in ("builtins", "__main__"):
        return package
    # Compiled code leaves no frame, so the last frame may only be its caller. That tells something only of a framework.
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    module = traceback.tb_frame.f_globals.get("__name__") if traceback else None
    package = module.partition(".")[0] if type(module) is str else ""
    return package if _framework_of(package) else None
