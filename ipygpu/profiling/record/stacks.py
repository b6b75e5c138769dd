"""Reading a thread's frames: which lines are the user's, and what the libraries beneath them are doing."""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FrameType
from typing import NamedTuple

from ipygpu import frameworks
from ipygpu.frameworks.base.profiler import Activity, Origin
from ipygpu.profiling import profilers
from ipygpu.profiling.record.snapshot import FrameOffset, Snapshot
from ipygpu.profiling.traces.cell import Place
from ipygpu.system.user_code import is_users_file

_GENERATED_FILE = re.compile(r"^<(?!ipython-input|stdin|python-input|cell)|__autograph_generated|torchinductor_")
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_OWN_FETCHES = (("ipygpu.profiling.record.marks", "_next_batch"),)
_MODULES_THAT_WAIT = ("threading", "queue", "selectors")
_CALLS = frozenset(
    code for name, code in dis.opmap.items() if re.search("CALL|BINARY|INPLACE|CACHE|FOR_ITER|BEFORE_WITH|IMPORT", name)
)
_MOST_PLACES = 40

Where = tuple[str, int, str, int, bool]
"""The fields of a `Place`. A tuple is quicker to make and to hash."""
Key = tuple[Activity, tuple[Where, ...], bool]
"""The first fields of a `Stack`."""


class _Code(NamedTuple):
    code: CodeType
    """Kept, so that its id is not used again."""
    is_users: bool
    activity: Activity
    begins_loading: bool
    origins: Mapping[int, Origin]
    """For generated code, the user's own lines."""


class StackReader:
    def __init__(self) -> None:
        self._profilers = every = profilers.every().values()
        self._activities = {frame: activity for profiler in every for frame, activity in profiler.activities.items()}
        self._activities |= dict.fromkeys(_OWN_FETCHES, Activity.INPUT)
        self._loading_frames = {frame for profiler in every for frame in profiler.loading_frames}
        self._codes: dict[int, _Code] = {}
        self._lines: dict[tuple[int, int], int] = {}

    def read(self, stack: Iterable[FrameOffset], outermost: FrameType | None = None) -> Key:
        """`stack` goes from the innermost frame outwards."""
        activity = Activity.PYTHON
        places: list[Where] = []
        is_in_comprehension = makes_batch = False
        for frame, offset in stack:
            code, is_users, found, _, origins = self._codes.get(id(frame.f_code)) or self._classify(frame)
            if origins and (origin := origins.get(self._line(code, offset))):
                first_line = min(other.line for other in origins.values() if other.function == origin.function)
                places.append((*origin, first_line, False))
            elif is_users:
                line, is_generator = self._line(code, offset), bool(code.co_flags & inspect.CO_GENERATOR)
                if is_in_comprehension and places[-1][0] == code.co_filename:
                    line = places.pop()[1]  # it is a part of this function, as it is from Python 3.12 on
                name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
                places.append((code.co_filename, line, name, code.co_firstlineno, is_generator))
                is_in_comprehension = code.co_name in _COMPREHENSIONS
            elif found >= Activity.COMPILE:
                places.clear()  # the line that asked for it pays, and not the code that is traced or imported
                activity, is_in_comprehension = max(activity, found), False
            elif found == Activity.INPUT or not places:
                activity, makes_batch = max(activity, found), makes_batch or bool(places)
            if frame is outermost:
                break
        if len(places) > _MOST_PLACES:  # a recursion
            places[_MOST_PLACES // 2 : -_MOST_PLACES // 2] = []
        return activity, tuple(reversed(places)), makes_batch

    def read_loading(self, stack: Iterable[FrameOffset]) -> Key | None:
        """For another thread or a worker. It is None unless that is at work on a batch."""
        inner: list[FrameOffset] = []
        for frame, offset in stack:
            if not inner and frame.f_globals.get("__name__") in _MODULES_THAT_WAIT:
                return None
            if (self._codes.get(id(frame.f_code)) or self._classify(frame)).begins_loading:
                return Activity.INPUT, self.read(inner)[1], True
            inner.append((frame, offset))
        return None

    def _line(self, code: CodeType, offset: int) -> int:
        if (key := (id(code), offset)) not in self._lines:
            line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
            self._lines[key] = line or code.co_firstlineno
        return self._lines[key]

    def _classify(self, frame: FrameType) -> _Code:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        is_framework = frameworks.of_package(package) is not None
        activity = self._activities.get((module, code.co_name), Activity.FRAMEWORK if is_framework else Activity.PYTHON)
        if code.co_name == "_find_and_load" and "importlib" in module:
            activity = Activity.IMPORT
        is_users = not is_framework and package != "ipygpu" and _is_users_source(code.co_filename)
        self._codes[id(code)] = found = _Code(
            code, is_users, activity, (module, code.co_name) in self._loading_frames, self._origins(code)
        )
        return found

    def _origins(self, code: CodeType) -> dict[int, Origin]:
        for profiler in self._profilers:
            with suppress(Exception):  # it reads the framework's internals, which another thread may be changing
                if origins := profiler.origins(code.co_filename):
                    return {line: origin for line, origin in origins.items() if _is_users_source(origin.file)}
        return {}


def _is_users_source(file: str) -> bool:
    return is_users_file(file) and not _GENERATED_FILE.search(file)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def with_offsets(frames: Iterable[FrameType]) -> Iterator[FrameOffset]:
    """For frames that stand still, such as the caller's own."""
    return ((frame, frame.f_lasti) for frame in frames)


def runs_bytecode(snapshot: Snapshot, thread: int) -> bool:
    """A thread that sleeps, reads a file or runs compiled code is found at a call or an operator."""
    return snapshot.tops[thread].f_code.co_code[snapshot.instruction(thread)] not in _CALLS


def places_of(key: Key) -> tuple[Place, ...]:
    return tuple(Place(*where) for where in key[1])
