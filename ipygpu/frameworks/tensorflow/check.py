"""How TensorFlow is checked."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from ipygpu.facts import Build, Facts, Interpreter, Package, Progress, Request, Stage, Variables
from ipygpu.findings import Fix
from ipygpu.frameworks.base import xla
from ipygpu.frameworks.base.builds import first_match, owners
from ipygpu.frameworks.base.check import TrialScript
from ipygpu.frameworks.base.choices import Choice
from ipygpu.frameworks.base.xla import XlaChecker, XlaSearch
from ipygpu.frameworks.tensorflow import install, loading, rules
from ipygpu.nvidia.libraries import version_of
from ipygpu.nvidia.probe import Device
from ipygpu.system.files import read_text
from ipygpu.system.introspection import peek

_DISTRIBUTIONS = (
    *("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-intel", "tensorflow-rocm"),
    *("tensorflow-cpu-aws", "tensorflow-macos", "tf-nightly", "tf-nightly-cpu", "intel-tensorflow"),
)
_BUILD_INFO = "python/platform/build_info.py"


class TensorFlowChecker(XlaChecker):
    distributions = r"(intel-)?tensorflow.*|tf-nightly.*|(pytorch-)?triton"
    linked_as = r"(libtensorflow\w*|_pywrap_tensorflow_internal)\.so"
    symbols = r"_Z[A-Z]*(10tensorflow|3tsl|3xla|4absl|15stream_executor)|TFE?_"
    watched_modules = ("triton",)
    read_once: Mapping[str, Stage] = {"TF_FORCE_GPU_ALLOW_GROWTH": "running", "TF_GPU_ALLOCATOR": "running"}
    variables = ("XLA_FLAGS", "TF_MIN_GPU_MULTIPROCESSOR_COUNT")
    thread_variables = ("TF_NUM_INTRAOP_THREADS",)
    often_misspelt = ("TF_FORCE_GPU_ALLOW_GROWTH",)
    lists_gpu_with_old_driver = True
    looks_for_cupti_once = True
    reads_toolkit_at = "running"
    rules = (rules.installed_after_import, rules.ignored_gpus, rules.import_order)
    trial = TrialScript(
        os.path.join(os.path.dirname(__file__), "trial.py"),
        xla.TRIAL_VARIABLES | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"},  # or it reserves most of the card
        (
            *xla.HARMLESS_LOG_LINES,
            "Could not find TensorRT",
            "oneDNN custom operations are on",
            "binary is optimized",
            "rebuild TensorFlow with the appropriate compiler flags",
        ),
    )

    def read_build(self, location: str, packages: Sequence[Package], system: str) -> Build:
        info = read_text(location, _BUILD_INFO)
        if not info:
            return Build("tensorflow", None, location, is_genuine=False)

        def stated(key: str) -> str | None:
            return first_match(rf"""['"]{key}['"][,:] *(\[.*?\]|[^,)}}]+)""", info)

        claimants = owners(location, _BUILD_INFO, packages, _DISTRIBUTIONS)
        config = loading.cuda_config(location)
        has_cuda = {"True": True, "False": False}.get(stated("is_cuda_build") or "")
        cudnn_header = read_text(location, "include/third_party/gpus/cudnn/include/cudnn_version.h")
        cudnn = re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", cudnn_header)
        # From 2.22 only the header has capabilities, and it does not say which have PTX. The newest always has.
        stated_capabilities = stated("cuda_compute_capabilities") or ""
        binaries = _capabilities(stated_capabilities or config.get("CUDA_COMPUTE_CAPABILITIES", ""))
        ptx = _capabilities(" ".join(re.findall(r"compute_\d+", stated_capabilities)))
        return Build(
            name="tensorflow",
            version=claimants[0].version if claimants else None,
            location=location,
            has_cuda=has_cuda,
            accelerator="ROCm" if stated("is_rocm_build") == "True" else None,
            cuda=_number(config.get("CUDA_VERSION") or stated("cuda_version")) if has_cuda else None,
            cudnn=_number(".".join(cudnn) or config.get("CUDNN_VERSION")) if has_cuda else None,
            binaries=binaries,
            ptx=ptx if stated_capabilities else binaries[-1:],
            needs_avx=bool(claimants) and claimants[0].installer != "conda",
            packages=claimants,
        )

    def load_plan(self, build: Build, interpreter: Interpreter, system: str) -> list[Request]:
        return loading.load_plan(build, system)

    def xla_search(self, build: Build, interpreter: Interpreter, variables: Variables) -> XlaSearch:
        """The roots that `tsl::CandidateCudaRoots` returns. Only the compiled code has them, so we go by release."""
        release = version_of(build.version)[:2] or (99,)
        site = os.path.dirname(build.location)
        since = [
            ((2, 21), variables.get("CUDA_HOME", "")),
            ((2, 0), loading.cuda_config(build.location).get("CUDA_TOOLKIT_PATH", "")),
            ((2, 0), "/usr/local/cuda"),
            ((2, 19), "/opt/cuda"),
            ((2, 14), os.path.join(site, "nvidia", "cu13" if (build.cuda or ()) >= (13,) else "cuda_nvcc")),
            ((2, 18), os.path.join(build.location, "cuda")),
            ((2, 19), os.path.normpath(os.path.join(site, "..", "..", ".."))),
        ]
        roots = tuple(root for first, root in since if root and release >= first)
        return XlaSearch(xla.data_dir(variables), roots, skips_bad_ptxas=release >= (2, 17))

    def falls_back_to_driver(self, build: Build) -> bool:
        return (0,) < version_of(build.version) < (2, 17)

    def ignored_gpus(self, gpus: Sequence[Device], variables: Variables) -> Sequence[Device]:
        return rules.too_small(gpus, variables)

    def progress(self) -> Progress:
        if peek("tensorflow", "__version__") is None:
            return Progress()
        context = ("tensorflow.python.eager.context", "_context")
        devices = peek(*context, "_physical_devices")
        running = bool(peek(*context, "_initialized"))
        if not isinstance(devices, list):
            return Progress("running" if running else "imported")
        gpus = sum(device.device_type == "GPU" for device in devices)
        visible = peek(*context, "_visible_device_list")
        is_off = gpus and isinstance(visible, list) and all(device.device_type != "GPU" for device in visible)
        disabled_by = "tf.config.set_visible_devices([], 'GPU')" if is_off else None
        return Progress("running" if running else "listed", gpus, disabled_by=disabled_by)

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        return install.cuda_builds(facts, build)

    def with_libraries(self, build: Build) -> str | None:
        # A build from another maker has no such extra.
        is_from_pypi = bool(build.packages) and build.packages[0].name in ("tensorflow", "tf-nightly")
        return install.with_libraries(build.version) if is_from_pypi and "+" not in (build.version or "") else None

    def finds_its_wheels(self, build: Build, system: str) -> bool:
        return install.finds_its_wheels(build.version, system)

    def toolkit_variables(self, root: str, variables: Variables) -> Variables:
        return {"XLA_FLAGS": xla.flags_with_data_dir(root, variables)}

    def trains_without_xla(self, build: Build) -> bool:
        return (0,) < version_of(build.version) < (2, 11)  # from then on, Keras compiles with XLA by default

    def unsupported_system(self, system: str) -> Fix | None:
        return install.on_windows() if system == "Windows" else None


def _capabilities(text: str) -> tuple[int, ...]:
    return tuple(sorted({int(number) for number in re.findall(r"\d+", text)}))


def _number(text: str | None) -> tuple[int, ...] | None:
    # Windows builds state the end of a file's name instead: "64_112" for CUDA 11.2, "64_8" for cuDNN 8.
    return version_of(re.sub(r"64_(\d\d?)(\d?)", r"\1.\2", text or "")) or None
