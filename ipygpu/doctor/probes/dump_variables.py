"""Run by a shell: writes the allowed variables to a file, then has the shell's Python describe itself there.

The request comes in a variable, because no one way of quoting works in bash, fish and tcsh.
"""

from __future__ import annotations

import json
import os


def main() -> None:
    request = json.loads(os.environ["IPYGPU_REQUEST"])
    variables = {name: os.environ[name] for name in request["names"] if name in os.environ}
    os.dup2(os.open(request["output"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 1)
    os.write(1, f"@ipygpu {json.dumps({'variables': variables})}\n".encode())
    for python in ("python", "python3") if request["python_arguments"] else ():
        try:
            os.execvp(python, [python, *request["python_arguments"]])
        except OSError:
            continue


if __name__ == "__main__":
    main()
