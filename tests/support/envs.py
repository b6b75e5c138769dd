"""Python environments that a test may break."""

import os
import shutil
import sysconfig
import venv
from pathlib import Path


class Env:
    def __init__(self, prefix):
        self.prefix = Path(prefix)
        self.python = self.prefix / "bin/python"
        self.site = next(
            path for path in self.prefix.glob("lib/python3*/site-packages") if not path.parent.is_symlink()
        )

    @classmethod
    def create(cls, prefix):
        venv.create(prefix, symlinks=True)
        return cls(prefix)

    def with_ipygpu(self):
        """Let it import ipygpu and ipykernel from the environment that runs the tests."""
        (self.site / "zz_tests.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
        return self

    def files(self, pattern):
        return sorted([*self.site.glob(f"nvidia/*/lib/{pattern}"), *self.prefix.glob(f"lib/{pattern}")])

    @property
    def library_folders(self):
        return sorted(self.site.glob("nvidia/*/lib"))

    def remove(self, pattern):
        assert self.files(pattern), pattern
        for path in self.files(pattern):
            path.unlink()

    def uninstall(self, pattern):
        """Remove the files, and the record of the package that listed them."""
        names = [path.name for path in self.files(pattern)]
        self.remove(pattern)
        for record in [*self.site.glob("nvidia*.dist-info/RECORD"), *self.prefix.glob("conda-meta/*.json")]:
            if any(f"/{name}" in record.read_text() for name in names):
                shutil.rmtree(record.parent) if record.name == "RECORD" else record.unlink()

    def move(self, pattern, folder):
        """Make it a library that was installed somewhere else."""
        folder.mkdir(parents=True, exist_ok=True)
        for path in self.files(pattern):
            os.link(path, folder / path.name, follow_symlinks=False)
        self.uninstall(pattern)
        return folder

    def rewrite(self, path, data):
        """The file may be a hard link into a shared install, so it is replaced and never edited."""
        path = path.resolve()
        path.unlink(missing_ok=True)
        path.write_bytes(data)

    def on_activation(self, script):
        """Give it the marks of a conda environment, with one activation hook."""
        (self.prefix / "conda-meta").mkdir(exist_ok=True)
        hooks = self.prefix / "etc/conda/activate.d"
        hooks.mkdir(parents=True, exist_ok=True)
        (hooks / "zz-cuda.sh").write_text(script + "\n")
