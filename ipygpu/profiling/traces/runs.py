"""Finding the files of one run: one for each rank or host."""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ipygpu.errors import IpygpuError
from ipygpu.profiling.traces import cell, heads, mistaken, same_run
from ipygpu.profiling.traces.heads import Format, KinetoHead, Session
from ipygpu.system import unpacking

_DEEPEST = 6
_NAMED_AS_CAPTURES = (".xplane.pb", ".pt.trace.json", ".pt.trace.json.gz")
# A data set may have a million of these, which are not worth opening.
_NEVER_CAPTURES = (".jpg", ".jpeg", ".png", ".webp", ".wav", ".flac", ".mp4", ".npy", ".npz", ".py", ".pyc", ".ipynb")
_START_TOGETHER = 5.0
_HOSTS_START_TOGETHER = 30.0


@dataclass(frozen=True)
class Member:
    path: Path
    rank: int | None = None
    """None if the file is not one of several."""
    host: str | None = None


@dataclass(frozen=True)
class Run:
    members: tuple[Member, ...]
    """In the order of their ranks. There is at least one."""
    world_size: int | None = None


@dataclass(frozen=True)
class _Dated:
    run: Run
    began: float | None
    """In seconds since 1970, where the files tell."""

    def is_newer_than(self, other: _Dated) -> bool:
        if self.began and other.began and self.began != other.began:
            return self.began > other.began
        return max(_written(one.path) for one in self.run.members) > max(
            _written(one.path) for one in other.run.members
        )


@dataclass
class _Contents:
    """The files under a folder, by what they hold."""

    kineto: list[KinetoHead] = field(default_factory=list)
    xplanes: list[Path] = field(default_factory=list)
    nsight: dict[Path, Session] = field(default_factory=dict)
    cells: list[Path] = field(default_factory=list)
    """Of the captures in which no profiler ran."""
    others: list[Path] = field(default_factory=list)
    stand_ins: dict[Path, int] = field(default_factory=dict)
    """Those of the others that may have been taken for a capture, with how likely that is."""

    def add(self, path: Path) -> bool:
        """Whether it is a capture, or is named as one."""
        start = b""
        with suppress(OSError), path.open("rb", buffering=0) as file:
            start = unpacking.head(file, heads.FIRST_BYTES)
            kind = heads.format_of(file, start)
            if kind is Format.KINETO:
                self.kineto.append(KinetoHead(path, file))
                return True
            if kind is Format.XPLANE:
                self.xplanes.append(path)
                return True
            if kind is Format.NSIGHT and (session := heads.nsight_session(path)):
                self.nsight[path] = session
                return True
        self.others.append(path)
        if (other := mistaken.identify(path, start)) and other.likelihood:
            self.stand_ins[path] = other.likelihood
        return path.name.endswith(_NAMED_AS_CAPTURES)


def find(path: str | os.PathLike[str]) -> Run:
    """The file itself, or the newest run under a folder."""
    found = Path(os.path.expanduser(path)).absolute()
    if not os.path.isdir(found):
        return Run((Member(_capture_beside(found)),))
    contents = _survey(found, _DEEPEST)
    newest = None
    for dated in _candidates(contents):
        if newest is None or dated.is_newer_than(newest):
            newest = dated
    if newest:
        return newest.run
    if contents.stand_ins:  # reading it says what it is, and what to do
        return Run((Member(max(contents.stand_ins, key=lambda file: (contents.stand_ins[file], _written(file)))),))
    raise IpygpuError(
        f"{found} holds no .xplane.pb, PyTorch trace or Nsight Systems export. Give the path of the capture's file."
    )


def _capture_beside(file: Path) -> Path:
    if file.name == cell.FILE:
        contents = _survey(file.parent, 0)
        return max([head.path for head in contents.kineto] + contents.xplanes, key=_written, default=file)
    # XLA writes a shortened copy for trace viewers beside the capture.
    whole = file.with_name(re.sub(r"\.trace\.json\.gz$", ".xplane.pb", file.name))
    return whole if os.path.isfile(file) and os.path.isfile(whole) else file


def _survey(top: Path, depth: int) -> _Contents:
    contents, folders = _Contents(), [(top, depth)]
    while folders:
        folder, depth = folders.pop()
        has_capture = has_cell = False
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                if name.startswith("._") or name == "__MACOSX":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders += [(folder / name, depth - 1)] if depth and not name.startswith(".") else []
                elif name == cell.FILE:
                    has_cell = os.path.isfile(entry)
                elif name.lower().endswith(_NEVER_CAPTURES):
                    continue
                elif os.path.isfile(entry):  # opening a pipe would wait for its writer
                    has_capture |= contents.add(folder / name)
                elif other := mistaken.identify_link(folder / name):
                    contents.others.append(folder / name)
                    contents.stand_ins[folder / name] = other.likelihood
        if has_cell and not has_capture:
            contents.cells.append(folder / cell.FILE)
    return contents


def _written(path: Path) -> tuple[int, Path]:
    try:
        return path.stat().st_mtime_ns, path
    except OSError:
        return 0, path


def _candidates(contents: _Contents) -> Iterator[_Dated]:
    """The newest run of each kind. Among the captures of single processes, that is the last to be written."""
    ranked = _ranked(contents.kineto)
    runs = [*_multi_host_runs(contents), *_nsight_runs(contents.nsight)]
    if ranked:
        runs.append(_torch_run(ranked, contents))
    yield from runs
    taken = {member.path for dated in runs for member in dated.run.members} | {head.path for head in ranked}
    alone = {head.path: head for head in contents.kineto if head.path not in taken}
    # A damaged file must not hide the ranks beside it.
    named = [] if runs else [path for path in contents.others if path.name.endswith(_NAMED_AS_CAPTURES)]
    paths = [*alone, *(path for path in contents.xplanes if path not in taken), *contents.cells, *named]
    if not paths:
        return
    path, began = max(paths, key=_written), None
    if runs and path in alone:
        if alone[path].base is None:
            alone[path].read_tail()
        began = alone[path].start if alone[path].base is not None else None
    elif runs:
        began = _xplane_start(path)
    yield _Dated(Run((Member(path),)), began)


def _ranked(kineto: list[KinetoHead]) -> list[KinetoHead]:
    """Some tools add the rank at the file's end. One large file is unpacked to see if that was done here."""
    unknown = [head for head in kineto if head.rank is None]
    slow = sorted((head for head in unknown if head.is_slow_to_finish), key=lambda head: _written(head.path))
    for head in [head for head in unknown if not head.is_slow_to_finish] + slow[-1:]:
        head.read_tail()
    if any(head.rank is not None for head in unknown):
        for head in slow:
            head.read_tail()
    # A process on its own may call itself rank 0.
    with_peers = {head.path.parent.parent for head in kineto if head.rank and head.world_size is None}
    return [
        head
        for head in kineto
        if head.rank is not None
        and head.first is not None
        and (head.world_size > 1 if head.world_size else head.path.parent.parent in with_peers)
    ]


def _torch_run(ranked: list[KinetoHead], contents: _Contents) -> _Dated:
    run = same_run.newest(ranked)
    first = run[min(run)]
    paths = {rank: head.path for rank, head in run.items()}
    eventless = [head for head in contents.kineto if head.first is None]
    damaged = same_run.damaged_ranks(
        paths, first.world_size, [head.path for head in ranked], contents.others + [head.path for head in eventless]
    )
    folders = {path.parent for path in paths.values()}
    for head in eventless:  # cut short, but after it gave its rank
        is_beside = head.path.parent in folders or head.path in damaged.values()
        if is_beside and head.rank is not None and head.world_size == first.world_size:
            damaged = {rank: path for rank, path in damaged.items() if path != head.path}
            run.setdefault(head.rank, head)
    members = [Member(head.path, rank, head.host) for rank, head in run.items()]
    members += [Member(path, rank) for rank, path in damaged.items() if rank not in run]
    members.sort(key=lambda member: member.rank or 0)
    return _Dated(Run(tuple(members), first.world_size), None if first.base is None else first.start)


def _by_folder(paths: Iterable[Path]) -> Iterable[list[Path]]:
    """Each folder's files in natural order, with host 2 before host 10."""
    folders = defaultdict(list)
    for path in sorted(paths, key=lambda path: (re.sub(r"\d+", lambda number: number[0].zfill(24), _stem(path)), path)):
        folders[path.parent].append(path)
    return folders.values()


def _stem(path: Path) -> str:
    return re.sub(r"(\.xplane)?\.(pb|sqlite)(\.gz)?$", "", path.name)


def _xplane_start(path: Path) -> float | None:
    """Older captures don't say, but their folders are named after the time."""
    if began := heads.xplane_start(path):
        return began
    with suppress(ValueError, OverflowError):
        return time.mktime(time.strptime(path.parent.name, "%Y_%m_%d_%H_%M_%S"))
    return None


def _multi_host_runs(contents: _Contents) -> Iterator[_Dated]:
    folders = {path.parent for path in contents.xplanes}
    damaged = [path for path in contents.others if path.name.endswith(".xplane.pb") and path.parent in folders]
    for paths in _by_folder(contents.xplanes + damaged):
        if len({_stem(path) for path in paths}) < max(2, len(paths)):
            continue
        starts = [_xplane_start(path) or 0 for path in paths if path not in damaged]
        # Outside the profiler's own layout, people also collect captures that have nothing to do with each other.
        if paths[0].parent.parent.name == "profile" or max(starts) - min(starts) <= _HOSTS_START_TOGETHER:
            members = tuple(Member(path, rank, _stem(path)) for rank, path in enumerate(paths))
            yield _Dated(Run(members), max(starts) or None)


def _nsight_runs(sessions: dict[Path, Session]) -> Iterator[_Dated]:
    for paths in _by_folder(sessions):
        last = max(paths, key=lambda path: (sessions[path].start or 0, _written(path)))
        began = sessions[last].start
        together = [
            path
            for path in paths
            if began
            and (start := sessions[path].start)
            and began - start <= max(_START_TOGETHER, sessions[path].seconds)
        ]
        if len(together) < 2:
            yield _Dated(Run((Member(last),)), began)
            continue
        named = {int(found[1]): path for path in together if (found := re.search(r"(?i)rank\D?(\d+)", path.name))}
        ranks = sorted(named.items()) if len(named) == len(together) else enumerate(together)
        yield _Dated(Run(tuple(Member(path, rank) for rank, path in ranks)), began)
