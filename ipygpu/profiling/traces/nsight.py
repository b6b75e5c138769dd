"""Nsight Systems' captures, as `nsys export --type sqlite` writes them.

The export makes a table only if it has rows for it, and later versions add columns, so little is required.
"""

from __future__ import annotations

import functools
import re
import sqlite3
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ipygpu.frameworks.base.profiler import TraceFormat
from ipygpu.profiling.traces import kinds, nvtx, untimed
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import Kind, Lane, Progress, Trace

MOST_EVENTS = 20_000_000
_CHUNK = 50_000
_MOST_DIAGNOSTICS = 20
_KERNELS, _COPIES, _MEMSETS, _GRAPHS, _RUNTIME, _DRIVER = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME", "DRIVER")
)
_RANGES = "NVTX_EVENTS"
_EVENT_TABLES = (_KERNELS, _COPIES, _MEMSETS, _GRAPHS, _RUNTIME, _DRIVER, _RANGES)
_OWN_TABLES = (*_EVENT_TABLES, "META_DATA_EXPORT", "EXPORT_META_DATA", "ANALYSIS_DETAILS")
_DAMAGED = "is cut short or damaged. Export it again from the .nsys-rep"

# The numbers of ENUM_CUDA_MEMCPY_OPER and ENUM_CUDA_MEM_KIND, which older exports lack, in Kineto's words.
_DIRECTIONS = dict(enumerate(("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"), 1))
_MIGRATIONS = {11: "HtoD", 12: "DtoH", 13: "PtoP"}  # of unified memory
_MEMORIES = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")))
_WITHIN_DEVICE = ("DtoD", "AtoA", "AtoD", "DtoA")
_RANGE_TYPES = (0, 59, 60, 70, 71)  # not told, push and pop, start and end, and those two from a text file
_OPEN = -(2**62)  # stands for the end of a range that has none
_NAMES_THREAD, _NAMES_DOMAIN = 39, 75
_WARNING, _ERROR = 2, 3
_ID_BITS = 24  # a global id holds the machine, the process and the thread

_API_VERSION = re.compile(r"(_v\d+|_pt[sd][sz])+$")
_ABOUT_CUDA = re.compile(r"(?i)cuda|cupti")
_ABOUT_LOSS = re.compile(r"(?i)not all|lost|dropp|discard|overflow|incomplete|missing|not be (collected|traced)")

_Gpu = tuple[int, int]
"""A process, and the number by which it knows a device."""
_Model = tuple[str | None, int, int]
"""A GPU's name and compute capability."""


def read(path: Path, progress: Progress) -> Trace:
    try:
        with closing(sqlite3.connect(read_only_address(path), uri=True)) as connection:
            database = _Database(connection)
            if database.size > path.stat().st_size:
                raise ValueError(_DAMAGED)
            return _Reader(database, progress).read()
    except (sqlite3.Error, UnicodeError) as error:
        if "unable to open" in str(error):
            raise ValueError("can't be opened as a database") from None
        raise ValueError(_DAMAGED) from None


def read_only_address(path: Path) -> str:
    """Being immutable, the file gets no lock, journal or index beside it."""
    address = path.absolute().as_uri()
    if not address.startswith("file:///"):  # SQLite takes a Windows share only as part of the path
        address = address.replace("file://", "file:////", 1)
    return f"{address}?mode=ro&immutable=1"


class _Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("PRAGMA temp_store = MEMORY")
        listed = connection.execute("SELECT name, rootpage FROM sqlite_master WHERE type IN ('table', 'view')")
        # A view or a virtual table has no pages. It is a program, which may never end.
        self._is_stored = {name: bool(page) for name, page in listed}
        self.size: int = self._one("PRAGMA page_count") * self._one("PRAGMA page_size")

    def _one(self, query: str, *values: int) -> Any:
        row = self._connection.execute(query, values).fetchone()
        return row[0] if row else None

    def has(self, table: str) -> bool:
        if not self._is_stored.get(table, True):
            raise ValueError(f"is not as Nsight Systems exports it: {table} is a view, where a table is expected")
        return table in self._is_stored

    def _layout(self, table: str) -> list[Any]:
        return self._connection.execute(f"PRAGMA table_info({table})").fetchall() if self.has(table) else []

    def columns(self, table: str) -> set[str]:
        return {column[1] for column in self._layout(table)}

    def count(self, table: str, most: int) -> int:
        return self._one(f"SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT ?)", most) if self.has(table) else 0

    def chunks(self, table: str, numbers: str, text: str = "", where: str = "1") -> Iterator[list[Any]]:
        """Rows of these columns. A number that is absent is 0, or what follows its `=`, and a text is empty."""
        present, selected = self.columns(table), []
        for column in numbers.split():
            name, _, default = column.partition("=")
            value = f"CAST([{name}] AS INTEGER)" if name in present else "NULL"
            selected.append(f"ifnull({value}, {default or 0})")
        selected += [f"ifnull(CAST([{name}] AS TEXT), '')" if name in present else "''" for name in text.split()]
        if present:
            cursor = self._connection.execute(f"SELECT {', '.join(selected)} FROM {table} WHERE {where}")
            while rows := cursor.fetchmany(_CHUNK):
                yield rows

    def rows(self, table: str, numbers: str, text: str = "", where: str = "1") -> Iterator[Any]:
        for rows in self.chunks(table, numbers, text, where):
            yield from rows

    def strings(self) -> Callable[[int], str]:
        """StringIds also holds the program's output and every symbol sampled, so only what is asked for is read."""
        keys = [(name, kind) for _, name, kind, _, _, is_key in self._layout("StringIds") if is_key]
        if keys != [("id", "INTEGER")]:  # each look-up would scan the table
            strings = dict(self.rows("StringIds", "id", "value"))
            return lambda number: strings.get(number, "")
        query = "SELECT CAST(value AS TEXT) FROM StringIds WHERE id = ?"
        return functools.lru_cache(_CHUNK)(lambda number: self._one(query, number) or "")


def _groups(*columns: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each distinct row of these columns, and where it occurs."""
    order = np.lexsort(columns)
    table = np.array(columns)[:, order]
    firsts = np.r_[0, np.flatnonzero((table[:, 1:] != table[:, :-1]).any(axis=0)) + 1]
    return zip(map(tuple, table[:, firsts].T.tolist()), np.split(order, firsts[1:]), strict=True)


class _Reader:
    def __init__(self, database: _Database, progress: Progress) -> None:
        if database.has("StringTable") and not database.has("StringIds"):
            raise ValueError("is nvprof's database, which is not read. Record with Nsight Systems")
        if not any(map(database.has, _OWN_TABLES)):
            raise ValueError("is an SQLite database, but not one that Nsight Systems exported")
        self._database, self._progress = database, progress
        self._done, self._expected = 0, self._count_events()
        self._string = database.strings()
        self._trace = Trace(TraceFormat.NSIGHT)
        self._processes: dict[int, int] = {}
        self._streams: dict[tuple[int, ...], array[int]] = defaultdict(lambda: array("q"))
        self._threads: dict[tuple[int, ...], array[int]] = defaultdict(lambda: array("q"))
        self._thread_names: dict[int, str] = {}

    def _count_events(self) -> int:
        count = 0
        for table in _EVENT_TABLES:
            count += self._database.count(table, MOST_EVENTS + 1 - count)
            if self._database.has(table) and not {"start", "end"} <= self._database.columns(table):
                raise ValueError(f"is not as Nsight Systems exports it: {table} has no times")
        if count > MOST_EVENTS:
            raise ValueError(
                f"is past the limit of {MOST_EVENTS:,} events. Export a few seconds of it, as in: "
                "nsys export --type sqlite --times 10s/15s REPORT.nsys-rep"
            )
        if not count:
            raise ValueError(
                "is an export from Nsight Systems with no CUDA or NVTX events. "
                "Record with: nsys profile --trace cuda,nvtx"
            )
        return count

    def read(self) -> Trace:
        trace = self._trace
        self._read_ranges()
        self._read_calls(_RUNTIME)
        self._read_calls(_DRIVER)
        self._read_work(_KERNELS, "demangledName=-1 shortName=-1", self._kernel)
        self._read_work(_COPIES, "copyKind srcKind=-1 dstKind=-1", self._copy)
        self._read_work(_MEMSETS, "memKind=2", self._memset)
        self._read_work(_GRAPHS, "graphId", self._graph)
        working = {process for process, _, _ in self._streams}
        self._add_streams()
        threads = self._add_threads()
        untimed.leave_out(trace)
        nvtx.take_steps(trace, {number for thread, number in threads.items() if thread >> _ID_BITS in working})
        trace.names = {name for name, _ in trace.ops}
        for (nanoseconds,) in self._database.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"):
            trace.note_beginning(nanoseconds)
        self._read_diagnostics(working)
        return trace

    def _chunks(self, table: str, numbers: str, text: str = "") -> Iterator[list[Any]]:
        for rows in self._database.chunks(table, numbers, text):
            yield rows
            self._done += len(rows)
            self._progress(self._done / self._expected)

    def _links(self, process: int, correlations: Array) -> Array:
        """Each process counts its own calls, in 32 bits."""
        number = self._processes.setdefault(process, len(self._processes))
        return np.where(correlations > 0, number << 32 | correlations & 0xFFFFFFFF, 0)

    def _read_work(self, table: str, naming: str, describe: Callable[..., tuple[str, Kind]]) -> None:
        op_of = functools.cache(lambda key: self._trace.op(*describe(*key)))
        for rows in self._chunks(table, f"start end globalPid deviceId streamId correlationId bytes {naming}"):
            starts, ends, processes, devices, streams, correlations, sizes, *keys = np.array(rows, np.int64).T
            ops = np.empty(len(rows), np.int64)
            for key, found in _groups(*keys):
                ops[found] = op = op_of(key)
                if table in (_COPIES, _MEMSETS):
                    timed = found[ends[found] > starts[found]]
                    self._trace.copied[op] = self._trace.copied.get(op, 0) + sum(sizes[timed].clip(0).tolist())
            for key, found in _groups(processes >> _ID_BITS, devices, streams):
                events = starts[found], ends[found], ops[found], self._links(key[0], correlations[found])
                self._streams[key].frombytes(np.column_stack(events).tobytes())

    def _kernel(self, demangled: int, short: int) -> tuple[str, Kind]:
        name = self._string(demangled) or self._string(short) or "unnamed"
        return name, kinds.of_kernel(name)

    def _copy(self, operation: int, source: int, target: int) -> tuple[str, Kind]:
        if operation in _MIGRATIONS:
            return f"Memcpy {_MIGRATIONS[operation]} (Managed -> Managed)", Kind.TRANSFER
        direction = _DIRECTIONS.get(operation, "Unknown")
        name = f"Memcpy {direction} ({_MEMORIES.get(source, 'Unknown')} -> {_MEMORIES.get(target, 'Unknown')})"
        return name, Kind.DEVICE_COPY if direction in _WITHIN_DEVICE else Kind.TRANSFER

    def _memset(self, memory: int) -> tuple[str, Kind]:
        return f"Memset ({_MEMORIES.get(memory, 'Unknown')})", Kind.DEVICE_COPY

    def _graph(self, graph: int) -> tuple[str, Kind]:
        """Unless told to trace its nodes, Nsight Systems records a graph's run as one event."""
        return f"CUDA graph {graph}", Kind.KERNEL

    def _read_calls(self, table: str) -> None:
        for rows in self._chunks(table, "start end globalTid correlationId nameId=-1"):
            starts, ends, threads, correlations, names = np.array(rows, np.int64).T
            ops = np.empty(len(rows), np.int64)
            for (number,), found in _groups(names):
                name = _API_VERSION.sub("", self._string(number)[:200]) or "unnamed"
                ops[found] = self._trace.op(name, kinds.on_host(name, Kind.LAUNCH))
            for key, found in _groups(threads):
                events = starts[found], ends[found], ops[found], self._links(key[0] >> _ID_BITS, correlations[found])
                self._threads[key].frombytes(np.column_stack(events).tobytes())

    def _read_ranges(self) -> None:
        """It must come first: it gives new numbers to all that the threads hold."""
        domains, names = self._read_range_labels(), nvtx.Names()
        for rows in self._chunks(_RANGES, f"start end={_OPEN} eventType globalTid domainId textId=-1", "text"):
            for start, end, kind, thread, domain, text_id, text in rows:
                if kind in _RANGE_TYPES and end != _OPEN:
                    domain_name = domains.get((thread >> _ID_BITS, domain)) if domain else None
                    number = names.number(text or self._string(text_id), domain_name)
                    self._threads[thread,].extend((start, end, number, 0))
        ops = np.array(names.ops(self._trace), np.int64)
        for values in self._threads.values():
            numbers = np.frombuffer(values, np.int64)[2::4]
            numbers[:] = ops[numbers]

    def _read_range_labels(self) -> dict[tuple[int, int], str]:
        """Note the names that NVTX gave to threads, and return those of each process's domains."""
        domains = {}
        if "eventType" in self._database.columns(_RANGES):
            where = f"eventType IN ({_NAMES_THREAD}, {_NAMES_DOMAIN})"
            for kind, thread, domain, text_id, text in self._database.rows(
                _RANGES, "eventType globalTid domainId textId=-1", "text", where
            ):
                if kind == _NAMES_DOMAIN:
                    domains[thread >> _ID_BITS, domain] = text or self._string(text_id)
                else:
                    self._thread_names[thread] = text or self._string(text_id)
        return domains

    def _add_threads(self) -> dict[int, int]:
        """Returns each thread's number in the trace."""
        for thread, name in self._database.rows("ThreadNames", "globalTid nameId=-1"):
            if (thread,) in self._threads and thread not in self._thread_names:
                self._thread_names[thread] = self._string(name)
        numbers = {thread: number for number, (thread,) in enumerate(sorted(self._threads), 1)}
        for thread, number in numbers.items():
            name = self._thread_names.get(thread)
            title = f"thread {_own_id(thread)}" + (f" ({name[:80]})" if name else "")
            self._add_lane(title, None, self._threads.pop((thread,)), number)
        return numbers

    def _add_streams(self) -> None:
        titles = self._name_gpus({(process, device) for process, device, _ in self._streams})
        users = defaultdict(set)
        for process, device, _ in self._streams:
            users[titles[process, device]].add(process)
        for process, device, stream in sorted(self._streams):
            gpu = titles[process, device]
            title = f"stream {stream}" + (f" of process {_own_id(process)}" if len(users[gpu]) > 1 else "")
            self._add_lane(title, gpu, self._streams.pop((process, device, stream)))

    def _add_lane(self, title: str, device: str | None, values: array[int], thread: int = 0) -> None:
        starts, ends, ops, links = np.frombuffer(values, np.int64).reshape(-1, 4).T
        self._trace.lanes.append(Lane(title, device, starts, ends, ops, links if links.any() else None, thread))

    def _name_gpus(self, used: set[_Gpu]) -> dict[_Gpu, str]:
        """By the numbers that the program used, unless CUDA_VISIBLE_DEVICES made its processes disagree on them."""
        rows = self._database.rows("TARGET_INFO_GPU", "id computeMajor computeMinor", "name")
        models: dict[int, _Model] = {card: (name or None, major, minor) for card, major, minor, name in rows}
        rows = self._database.rows("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId=-1")
        told = {(process, device): card for process, device, card in rows if card >= 0}
        cards = {gpu: told.get((_own_id(gpu[0]), gpu[1])) for gpu in used}
        pairs = {(device, card) for (_, device), card in cards.items()}
        agree = len(pairs) == len({device for device, _ in pairs}) == len({card for _, card in pairs})
        users = Counter(device for _, device in used)
        only_model = next(iter(models.values())) if len(set(models.values())) == 1 else None

        titles = {}
        for (process, device), card in sorted(cards.items()):
            if None not in cards.values():
                title = f"GPU {device if agree else card}"
            else:  # nothing says whether two processes mean the same GPU
                title = f"GPU {device}" + (f" of process {_own_id(process)}" if users[device] > 1 else "")
            titles[process, device] = title
            self._add_gpu(title, only_model if card is None else models.get(card))
        for card, model in () if used else models.items():
            self._add_gpu(f"GPU {card}", model)
        return titles

    def _add_gpu(self, title: str, model: _Model | None) -> None:
        self._trace.gpus[title], major, minor = model or (None, 0, 0)
        if major > 0:
            self._trace.capabilities[title] = major, minor

    def _read_diagnostics(self, working: set[int]) -> None:
        """Most are routine. Every helper process that never used the GPU is said to have lost its CUDA events."""
        errors = self._trace.profiler_errors
        for severity, process, text in self._database.rows("DIAGNOSTIC_EVENT", "severity globalPid", "text"):
            if severity not in (_WARNING, _ERROR) or not _ABOUT_CUDA.search(text):
                continue
            is_of_a_worker = process >> _ID_BITS in working or not _own_id(process >> _ID_BITS)
            matters = not working or (is_of_a_worker and (severity == _ERROR or _ABOUT_LOSS.search(text)))
            line = " ".join(text.split())
            if matters and line not in errors and len(errors) < _MOST_DIAGNOSTICS:
                errors.append(line)


def _own_id(global_id: int) -> int:
    """The operating system's number for a thread or a process."""
    return global_id % (1 << _ID_BITS)
