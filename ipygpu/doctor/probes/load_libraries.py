"""Loads the libraries named, in order. If one crashes, it takes only this child with it."""

from __future__ import annotations

import ctypes
import json
import sys

if __name__ == "__main__":
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for path in sys.argv[1:]:
        print("\n@ipygpu " + json.dumps({"library": path}), flush=True)
        try:
            ctypes.CDLL(path)
        except OSError as error:
            print("\n@ipygpu " + json.dumps({"error": str(error)}))
            sys.exit(1)
