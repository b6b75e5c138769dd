"""`max_batch`: the largest batch at which a step fits on the GPU.

`search` chooses the sizes, with the help of a `forecast`, and `runs` runs each. `saving` undoes what the runs change,
and `unsaved` warns of what it can't.
"""

from __future__ import annotations

import inspect
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ipygpu import frameworks, session
from ipygpu.display.page import Mark
from ipygpu.display.words import listing, size
from ipygpu.errors import IpygpuError
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.batches import BatchTrials
from ipygpu.frameworks.base.memory import HOST, MIB, Failure
from ipygpu.gpumem import DEFAULT_BUDGET, allocators
from ipygpu.gpumem.batches import tracebacks, unsaved
from ipygpu.gpumem.batches.forecast import LARGEST_SIZE
from ipygpu.gpumem.batches.result import BatchFit
from ipygpu.gpumem.batches.runs import Run, Runner, empty_caches
from ipygpu.gpumem.batches.saving import SavedState
from ipygpu.gpumem.batches.search import Answer, NothingFitsError, Search
from ipygpu.gpumem.oom.errors import read_error
from ipygpu.gpumem.tensors import roots
from ipygpu.gpumem.tensors.tensor_scan import scan_tensors
from ipygpu.gpumem.wording import FREE_COMMAND, names_with_sizes
from ipygpu.system.introspection import name_of

_WORTH_FREEING = 32 * MIB
_USABLE_SHARE = 0.96
"""An allocator that does not fragment still wastes a little."""


def max_batch(step: Callable[[int], object], state: Sequence[object], limit: int | None) -> BatchFit:
    _check_step(step)
    limit = _checked_limit(limit)
    # A Keras layer is also its backend's kind of module, so the front ends are asked first.
    ordered = sorted(frameworks.registered().values(), key=lambda framework: not framework.is_front_end)
    trials = {framework.name: found for framework in ordered if (found := framework.batch_trials())}
    saved = SavedState(state, list(trials.values()))
    runner = Runner(step, trials)
    try:
        if warning := unsaved.warning(step, state, saved, list(trials.values())):
            warnings.warn(warning, stacklevel=3)
        marks = [*_drop_failed_step(), *_hidden_holders()]
        answer = _search(Search(runner, saved, trials, limit), runner, saved, marks)
    finally:
        saved.discard()
    marks += [*_leak(answer, runner.runs), *_method(answer, runner), *_restored(state, warning, answer, trials)]
    return BatchFit(answer, runner.runs, marks, tuple(_fragmentation(answer, limit)))


def _check_step(step: Any) -> None:
    example = "max_batch takes a function of the batch size, as in max_batch(step, model, optimizer)."
    if not callable(step):
        raise IpygpuError(f"{example} It was given an object of type {name_of(type(step))}.")
    kinds = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(is_kind(step) for is_kind in kinds):
        raise IpygpuError(f"{example} This one is a generator or a coroutine, so a call would not run it.")
    try:
        with suppress(ValueError):  # a built-in may have no signature
            inspect.signature(step, follow_wrapped=False).bind(1)
    except TypeError as error:
        raise IpygpuError(f"{example} This one can't be called with a size alone: {error}.") from None


def _checked_limit(limit: Any) -> int | None:
    if limit is None:
        return None
    with suppress(TypeError):
        if not isinstance(limit, bool) and operator.index(limit) > 0:
            return operator.index(limit)
    raise IpygpuError(f"The limit must be a whole number above zero, and not {limit!r}.")


def _search(search: Search, runner: Runner, saved: SavedState, marks: Sequence[Mark]) -> Answer:
    try:
        return search.find()
    except NothingFitsError as error:
        advice = next((mark.text for mark in marks if mark.status == "warning"), None)
        advice = advice or "Run %gpumem to see what holds the memory, or %%gpumem on one step to see what fills it."
        raise IpygpuError(f"{error} {advice}") from None
    except Exception as error:  # noqa: BLE001 - it is raised again
        ran = [run.size for run in runner.runs if run.outcome == "ran"]
        if ran and runner.last_size > max(ran) and not isinstance(error, IpygpuError):
            warnings.warn(
                f"The step ran at a batch of {max(ran):,}, and raised the error below at {runner.last_size:,}. "
                "If it can't take a batch so large, pass the largest that it can as limit=N.",
                stacklevel=4,
            )
        raise error.with_traceback(tracebacks.from_the_step(error.__traceback__))  # noqa: B904 - the same error
    finally:
        saved.restore()


def _drop_failed_step() -> Iterator[Mark]:
    """The error that makes a user ask what fits still holds most of the GPU, and every answer would be too small."""
    error = vars(sys).get("last_value")
    if not (isinstance(error, BaseException) and read_error(error)):
        return
    del error
    before = sum(pool.in_use for pool in allocators.pools())
    roots.forget_tracebacks(session.current().shell)
    empty_caches()
    released = before - sum(pool.in_use for pool in allocators.pools())
    held = f", which held {size(released)}" if released > 0 else ""
    yield Mark("info", f"Dropped the traceback of the last out-of-memory error{held}.")


def _hidden_holders() -> Iterator[Mark]:
    empty_caches()
    holders = scan_tensors(session.current().shell, DEFAULT_BUDGET).holders
    hidden = [holder for holder in holders if holder.kind != "variable" and holder.device != HOST]
    if sum(holder.bytes for holder in hidden) >= _WORTH_FREEING:
        yield Mark(
            "warning",
            f"GPU memory is held by {names_with_sizes(hidden)}, so a larger batch may fit without that. "
            f"Run {FREE_COMMAND}, and then max_batch again.",
        )


def _leak(answer: Answer, runs: Sequence[Run]) -> Iterator[Mark]:
    before = runs[next(number for number, run in enumerate(runs) if run is answer.run) - 1].readings
    kept = sum(now.in_use - before[place].in_use for place, now in answer.run.readings.items() if place in before)
    if kept >= MIB:
        yield Mark(
            "warning",
            f"Each run of the step keeps {size(kept)} more, so a long loop will run out at any batch size. "
            "Put %%gpumem on a cell that calls it, to see which variable grows.",
        )


def _fragmentation(answer: Answer, limit: int | None) -> Iterator[Finding]:
    if not answer.forecasts or answer.too_large is None:
        return
    sizes = {place: found.without_fragmentation(limit or LARGEST_SIZE) for place, found in answer.forecasts.items()}
    place = min(sizes, key=sizes.__getitem__)
    line = allocators.memory_of(place.framework).live_defragmentation(Failure(place.framework, place.device))
    if line and sizes[place] * _USABLE_SHARE >= answer.too_large:
        yield Finding(
            "fragmentation",
            "info",
            f"Fragmentation sets this size. The tensors of a batch of {sizes[place]:,} would just fit.",
            (Evidence("effect", "a size in between may run for a few steps, and then run out"),),
            Fix("Change the allocator's setting with this line, and then run max_batch again:", (line,)),
            place.framework,
        )


def _method(answer: Answer, runner: Runner) -> Iterator[Mark]:
    if runner.why_no_history and answer.bound != "limit":
        yield Mark("info", f"{runner.why_no_history} So the size was found by trying, which takes more runs.")


def _restored(
    state: Sequence[object], warning: str | None, answer: Answer, trials: Mapping[str, BatchTrials]
) -> Iterator[Mark]:
    names = [name_of(type(value)) for value in state if value is not None]
    yield Mark("ok", f"Put back {listing([*(f'your {name}' for name in names), 'the random state'])}.")
    if warning:
        yield Mark("warning", warning if names else "Whatever else the step changed stays changed.")
    for name in dict.fromkeys(place.framework for place in answer.run.readings):
        if name in trials and (exception := trials[name].not_restored):
            yield Mark("info", exception)
