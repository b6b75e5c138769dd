"""A Windows PC under Wine that a test may break. Its files are hard links into the cache, so replace, never edit."""

import json
import os
import shutil
import subprocess
from pathlib import Path, PureWindowsPath

from tests.support import kernels, needs
from tests.support.lab import KERNEL_ARGUMENTS
from tests.windows import build

SYSTEM_PATH = r"C:\windows\system32;C:\windows"
TOOLKIT = "Program Files/NVIDIA GPU Computing Toolkit/CUDA/v11.2"
CUDA_WHEELS = ("cuda_runtime", "cublas", "cufft", "curand", "cusolver", "cusparse")


def link_tree(source, target):
    target.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-al", f"{source}/.", target], check=True)
    return target


def _on_one_core():
    """Most Windows system calls are a round trip to wineserver, and waking another core takes longer than the call."""
    cores = sorted(os.sched_getaffinity(0))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return ["taskset", "--cpu-list", str(cores[worker % len(cores)])]


class PC:
    def __init__(self, root, cache, driver):
        self.cache, self.wine = cache, link_tree(cache / "wine", root / "wine")
        for registry in self.wine.glob("*.reg"):
            data = registry.read_bytes()
            registry.unlink()
            registry.write_bytes(data)
        self.c = self.wine / "drive_c"
        self.system32, self.work = self.c / "windows/system32", self.c / "work"
        self.work.mkdir()
        self.put(self.system32, *driver.iterdir())
        self.prefix = link_tree(cache / "conda", self.c / "users/Zoë Li/envs/ml")  # awkward on purpose
        self.python, self.site = self.prefix / "python.exe", self.prefix / "Lib/site-packages"
        (self.site / "ipygpu.pth").write_text(self.path(build.ROOT))
        self.kernels = self.c / "jupyter/kernels"
        self._unix = build.WINE | {"WINEPREFIX": str(self.wine), "HOME": str(root), "PATH": os.environ["PATH"]}
        self._unix["LANG"] = "C.UTF-8"
        self._kernels = []
        self.affinity = _on_one_core()
        subprocess.run([*self.affinity, "wineserver", "--persistent"], env=self._unix, check=True)
        # Its services would hold on to the pipes of the first program.
        subprocess.run(
            ["wine", "cmd", "/c", "exit"],
            env=self._unix,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )

    def close(self):
        subprocess.run(["wineserver", "--kill"], env=self._unix, check=False)  # only this PC's programs
        subprocess.run(["wineserver", "--wait"], env=self._unix, check=False)
        for kernel in self._kernels:
            kernel.stop()

    def path(self, local):
        """As Windows names it."""
        if not isinstance(local, Path):
            return local
        on_c = local.is_relative_to(self.c)
        return str(PureWindowsPath("C:/", local.relative_to(self.c)) if on_c else PureWindowsPath("Z:", local))

    def local(self, path):
        path = PureWindowsPath(path)
        return str(Path(self.c if path.drive.upper() == "C:" else "/", *path.parts[1:]))

    def search_path(self, *folders):
        return ";".join([*map(self.path, folders), SYSTEM_PATH])

    def package_sources(self):
        """The variables by which pip finds this machine's index."""
        return {name: Path(value) if os.path.isabs(value) else value for name, value in needs.package_sources().items()}

    def wheel_files(self, *wheels):
        return [path for wheel in wheels for path in (self.cache / "nvidia/nvidia" / wheel / "bin").glob("*.dll")]

    def put(self, folder, *files):
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            (folder / file.name).unlink(missing_ok=True)
            try:
                os.link(file, folder / file.name)
            except OSError:  # the stand-in is built on another file system
                shutil.copy(file, folder)
        return folder

    def install_toolkit(self, *, cupti="cupti64_112.dll"):
        """Real files, laid out as NVIDIA's installer does. It has no cuDNN. Returns its `bin`."""
        top = link_tree(self.cache / "nvidia/nvidia/cuda_nvcc", self.c / TOOLKIT)
        (real,) = (self.cache / "nvidia/nvidia/cuda_cupti/bin").glob("cupti64_*")
        self.put(top / "extras/CUPTI/lib64", real)
        if cupti:  # what a user who profiles has done
            os.link(real, top / "bin" / cupti)
        return self.put(top / "bin", *self.wheel_files(*CUDA_WHEELS))

    def install_cudnn(self, folder=None):
        return self.put(folder or self.c / "cudnn/bin", *self.wheel_files("cudnn"))

    def make_venv(self):
        """It takes its packages from the conda environment, whose Python it runs."""
        prefix = self.c / "my project/.venv"
        self.run(self.python, "-m", "venv", "--without-pip", "--system-site-packages", prefix).check_returncode()
        return prefix / "Scripts/python.exe"

    def set_in_registry(self, name, value):
        self.run(
            "reg", "add", r"HKCU\Environment", "/v", name, "/t", "REG_EXPAND_SZ", "/d", value, "/f"
        ).check_returncode()

    def path_of_a_new_terminal(self):
        argv = ["wine", "cmd", "/c", "echo %PATH%"]
        return subprocess.run(argv, env=self._unix, input="", capture_output=True, text=True, check=True).stdout.strip()

    def _command(self, argv, changes, cwd=None):
        changes = {"PATH": SYSTEM_PATH, "JUPYTER_DATA_DIR": self.kernels.parent, "PYTHONIOENCODING": "utf-8"} | changes
        request = {
            "argv": list(map(self.path, argv)),
            "changes": {name: self.path(value) for name, value in changes.items()},
            "cwd": self.path(cwd or self.work),
        }
        start = Path(__file__).with_name("start.py")
        python = [self.cache / "conda/python.exe", "-I", "-S"]
        return [*self.affinity, "wine", *python, self.path(start), json.dumps(request)]

    def run(self, *argv, cwd=None, **changes):
        command = self._command(argv, changes, cwd)
        return subprocess.run(
            command, env=self._unix, input="", capture_output=True, text=True, errors="replace", check=False
        )

    def type_into_cmd(self, *lines, **changes):
        """Each at a prompt of its own, because a batch file treats % differently. Returns all that was printed."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        printed = b""
        with subprocess.Popen(self._command(["cmd"], changes), env=self._unix, bufsize=0, **pipes) as cmd:
            for line in (*lines, "exit"):
                since = b""
                while not since.endswith(rb"C:\work>"):
                    more = cmd.stdout.read(4096)
                    assert more, printed + since
                    since += more
                printed += since
                cmd.stdin.write(f"{line}\r\n".encode("cp437"))
        return printed.decode(errors="replace")

    def json(self, *arguments, **changes):
        done = self.run(self.python, "-m", "ipygpu", *arguments, "--json", **changes)
        assert done.returncode in (0, 1), done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)

    def register(self, name, python, **more):
        (self.kernels / name).mkdir(parents=True)
        spec = {"argv": [self.path(python), *KERNEL_ARGUMENTS], "display_name": name.title(), "language": "python"}
        (self.kernels / name / "kernel.json").write_text(json.dumps(spec | more))

    def kernel(self, name, **changes):
        """A real kernel, started by a Windows process that has these variables, as a server would."""
        server = self._command([self.python, "-I", Path(kernels.__file__)], changes)
        server = ["bash", "-c", 'exec "$@" 2> >(cat >&2)', "bash", *server]  # Python under Wine needs a pipe there
        self._kernels.append(kernels.Kernel(name, self._unix, self.work, server, self.local))
        return self._kernels[-1]
