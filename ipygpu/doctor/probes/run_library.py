"""Really runs a lesser library: `run_library.py MODULES TRIAL_SCRIPT [LIBRARY...]`.

It imports the modules, which have commas between them. Then it calls `run` in the script, unless that is "".
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import runpy
import sys
import time


def say(**record: object) -> None:
    print("\n@ipygpu " + json.dumps(record), flush=True)


def main(modules: str, trial_script: str, *libraries: str) -> None:
    began = time.perf_counter()
    for library in libraries:
        ctypes.CDLL(library)
    for module in modules.split(","):
        importlib.import_module(module)
    seconds = {"import": time.perf_counter() - began}
    say(seconds=seconds)
    if trial_script:
        say(stage="first operation")
        began = time.perf_counter()
        on_gpu = runpy.run_path(trial_script)["run"]()
        say(on_gpu=on_gpu, seconds={**seconds, "first operation": time.perf_counter() - began})
    say(done=True)


if __name__ == "__main__":
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.getcwd()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        main(*sys.argv[1:])
    except Exception as error:  # noqa: BLE001 - any failure of the library is the answer
        say(error=f"{type(error).__name__}: {error}"[:600])
    sys.stderr.flush()
    os._exit(0)
