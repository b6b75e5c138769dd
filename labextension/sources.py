"""The hash of the extension's sources. Bundles are not byte-stable, so the built one records this instead."""

import hashlib
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECORD = HERE / "built/sources.sha256"


def digest() -> str:
    files = [
        *HERE.glob("src/*"),
        *HERE.glob("style/*"),
        *HERE.glob("schema/*"),
        HERE / "package.json",
        HERE / "tsconfig.json",
    ]
    parts = (path.name.encode() + path.read_bytes().replace(b"\r\n", b"\n") for path in sorted(files))
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


if __name__ == "__main__":
    RECORD.write_text(digest() + "\n")
