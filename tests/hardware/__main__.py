"""Compares ipygpu, and the stand-in driver, with this machine's real GPU. It needs no Jupyter and no pytest.

    python3 dev.py hardware [--output FILE]

It uses the frameworks of the Python that ran it, ends within five minutes, and writes one file with no
home, user, host or device names. It runs out of GPU memory on purpose, in a child process.
"""

import argparse
import json
import sys
from pathlib import Path

from tests.hardware import comparisons


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("ipygpu-hardware.json"))
    output = parser.parse_args().output
    if reason := comparisons.why_no_gpu():
        print(f"{reason} With no usable GPU, nothing was compared and no file was written.")
        return 2
    if output.exists() or not output.parent.is_dir():
        parser.error(f"{output} exists already, or its folder does not. Name another with --output.")
    results = []
    for result in comparisons.run_all():
        print(f"{result['outcome']:8} {result['name']}  {result.get('reason', '')}", flush=True)
        results.append(result)
    report = comparisons.redacted({"format": 1, "machine": comparisons.machine(), "results": results})
    output.write_text(json.dumps(report, indent=1) + "\n")
    print(f"Wrote {output}.")
    return int(any(result["outcome"] in ("differs", "failed") for result in results))


if __name__ == "__main__":
    sys.exit(main())
