"""Errors that come from the state of CUDA in the whole process: a fork after it started, and a fault on the GPU."""

from __future__ import annotations

import traceback

from ipygpu import session
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.system import exceptions
from ipygpu.system.introspection import name_of

# What multiprocessing, concurrent.futures and PyTorch's launchers wrap a worker's error in.
_FROM_WORKERS = ("RemoteTraceback", "_RemoteTraceback", "ProcessRaisedException", "ChildFailedError")


def _is_from_data_loader(error: BaseException) -> bool:
    return "in DataLoader worker process" in exceptions.message_of(error)


def _is_from_worker(error: BaseException) -> bool:
    return _is_from_data_loader(error) or any(name_of(type(link)) in _FROM_WORKERS for link in exceptions.chain(error))


def started_before_fork(error: BaseException, *, is_stated: bool) -> Finding | None:
    """Unless the message `is_stated` to be about a fork, it says only that CUDA could not start."""
    start = session.current().cuda_start
    if not (is_stated or (start and _is_from_worker(error))):
        return None
    cell = f"cell {start.cell}" if start and start.cell else None
    when = f"{cell.capitalize()} started CUDA" if cell else "CUDA was started"
    evidence: tuple[Evidence, ...] = ()
    if _is_from_data_loader(error):
        title = f"{when} before the DataLoader forked its workers, so they can't use the GPU."
        fix = "Keep the dataset and `collate_fn` on the CPU, and move each batch in your loop. Or use `num_workers=0`."
    else:
        functions = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
        launcher = "`notebook_launcher`" if "notebook_launcher" in functions else "this kernel"
        title = f"{when} before {launcher} forked its workers, so they can't use the GPU."
        evidence = (Evidence("what starts it", "any use of a GPU, even `torch.cuda.is_available()`"),)
        what = f"what uses CUDA in {cell}" if cell else "every use of CUDA"
        fix = f"Move {what} into the function that the workers run, and restart the kernel."
    return Finding("cuda-before-fork", "error", title, evidence, Fix(fix), "torch")


def gpu_fault(error: BaseException, *, is_assert: bool) -> Finding:
    code = "device-side-assert" if is_assert else "illegal-memory-access"
    what = "An assertion failed on the GPU" if is_assert else "Code on the GPU used memory that is not its own"
    usual = (
        "a label or an index that is out of range" if is_assert else "a bad index, or a fault in a compiled extension"
    )
    state = session.current()
    if _is_from_worker(error):
        title, is_first = f"{what}, in a worker process.", False
    else:
        title = f"{what}, and this kernel can't use CUDA again until it restarts."
        is_first, state.has_gpu_faulted = not state.has_gpu_faulted, True
    if state.cuda_start and state.cuda_start.is_blocking:
        where = "this traceback" if is_first else "the first traceback with this error"
        line = f"{where} shows it, if CUDA_LAUNCH_BLOCKING=1 was set before CUDA started"
        fix = Fix(f"Correct that line, and restart the kernel. The usual cause is {usual}.")
    else:
        line = "probably not the one in the traceback, because the GPU reports errors late"
        fix = Fix(
            f"The usual cause is {usual}. To find the line, restart the kernel and run this before your other cells:",
            ("%env CUDA_LAUNCH_BLOCKING=1",),
        )
    return Finding(code, "error", title, (Evidence("line at fault", line),), fix, "torch")
