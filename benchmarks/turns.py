"""Timing cells on a machine whose speed drifts: their kernels take turns, so that each meets the same drift."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import psutil

TURN_SECONDS = 0.125
"""A profiled kernel takes a sample as each turn begins. This length should make its total about the usual one."""


def take_turns(kernels, cells):
    """For each cell, the seconds that its kernel was allowed to run until the cell was done."""
    processes = [psutil.Process(kernel.pid) for kernel in kernels]
    seconds = [0.0] * len(kernels)
    with ThreadPoolExecutor(len(kernels)) as pool:
        try:
            for process in processes:
                process.suspend()
            runs = [pool.submit(kernel.run, cell, timeout=900) for kernel, cell in zip(kernels, cells, strict=True)]
            while waiting := [index for index, run in enumerate(runs) if not run.done()]:
                for index in waiting:
                    began = time.perf_counter()
                    processes[index].resume()
                    wait([runs[index]], TURN_SECONDS)
                    processes[index].suspend()
                    seconds[index] += time.perf_counter() - began
        finally:
            for process in processes:
                process.resume()
    for run in runs:
        run.result()
    return seconds


def cost_of_profiling(lab, set_up, call, trial):
    """`call` takes a count, which is chosen so that it lasts a minute. Two plain kernels show what is mere chance."""
    kernels = [lab.kernel("ml") for _ in range(3)]
    for kernel in kernels:
        kernel.run(f"%load_ext ipygpu\n{set_up}")
    seconds = take_turns(kernels, [call.format(trial)] * 3)
    cell = call.format(round(trial * 60 / min(seconds)))
    first, profiled, second = take_turns(kernels, [cell, f"%%gpuprofile\n{cell}", cell])
    for kernel in kernels:
        kernel.stop()
    ratio = profiled / ((first + second) / 2)
    return f"{profiled:.1f} s under %%gpuprofile, and {first:.1f} and {second:.1f} s without: {ratio:.3f} times as long"
