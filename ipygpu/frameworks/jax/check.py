"""JAX gets CUDA from a plugin, which preloads NVIDIA's wheels and opens the rest by name."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from ipygpu.facts import Build, Facts, Interpreter, Package, Progress, Request, Stage, Variables
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base import xla
from ipygpu.frameworks.base.builds import first_match, owners
from ipygpu.frameworks.base.check import TrialScript
from ipygpu.frameworks.base.choices import Choice
from ipygpu.frameworks.base.xla import XlaChecker, XlaSearch
from ipygpu.frameworks.jax import install, rules
from ipygpu.nvidia.libraries import version_of
from ipygpu.system.files import read_text
from ipygpu.system.introspection import peek

_PLATFORM_VARIABLES = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")
_PLUGIN = re.compile(r"jax-cuda(\d+)-(plugin|pjrt)")
# Each library, by the name that the plugin's start-up check gives it, and its version under each CUDA.
_LIBRARIES = {
    "cuda_runtime": ("cudart", {11: "11.0", 12: "12", 13: "13"}),
    "cudnn": ("cudnn", {}),
    "cufft": ("cufft", {11: "10", 12: "11", 13: "12"}),
    "cusolver": ("cusolver", {11: "11", 12: "11", 13: "12"}),
    "cupti": ("cupti", {11: "11.8", 12: "12", 13: "13"}),
    "cublas": ("cublas", {11: "11", 12: "12", 13: "13"}),
    "cusparse": ("cusparse", {11: "11", 12: "12", 13: "12"}),
}


class JaxChecker(XlaChecker):
    distributions = r"jax.*|libtpu"
    own_parts = r"jaxlib|jax-(cuda|rocm).*|libtpu"
    read_once: Mapping[str, Stage] = {
        "XLA_PYTHON_CLIENT_ALLOCATOR": "listed",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "listed",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "listed",
    }
    variables = ("XLA_FLAGS", *_PLATFORM_VARIABLES)
    reads_toolkit_at = "imported"
    build_rules = (rules.plugin_mismatch,)
    trial = TrialScript(
        os.path.join(os.path.dirname(__file__), "trial.py"),
        xla.TRIAL_VARIABLES | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # or it reserves most of the card
        xla.HARMLESS_LOG_LINES,
    )

    def read_build(self, location: str, packages: Sequence[Package], system: str) -> Build:
        version = first_match(r'^_+(?:release_)?version_*\b[^=]*= *"(.+)"', read_text(location, "version.py"))
        if version is None:
            return Build("jax", None, location, is_genuine=False)
        by_name = {package.name: package for package in reversed(packages)}
        jaxlib = by_name.get("jaxlib")
        major = max((int(match[1]) for name in by_name if (match := _PLUGIN.fullmatch(name))), default=None)
        parts = ["jaxlib", *([f"jax-cuda{major}-plugin", f"jax-cuda{major}-pjrt"] if major else [])]
        # Before plugins, CUDA was inside jaxlib, whose version then read "0.4.23+cuda12.cudnn89".
        bundled = jaxlib and first_match(r"\+cuda(\d+)", jaxlib.version)
        is_bundled = jaxlib is not None and os.path.isdir(os.path.join(_site(jaxlib), "jaxlib", "cuda"))
        major = major or (int(bundled) if bundled else None)
        requires = "\n".join(line for name in parts if name in by_name for line in by_name[name].requires)
        others = {"jax-rocm": "ROCm", "libtpu": "TPUs", "jax-metal": "Apple GPUs"}
        return Build(
            name="jax",
            version=version,
            location=location,
            has_cuda=True if major else None if is_bundled and version_of(version) < (0, 4, 31) else False,
            accelerator=next((others[start] for start in others for name in by_name if name.startswith(start)), None),
            cuda=(major,) if major else None,
            cudnn=version_of(first_match(r"^nvidia-cudnn-cu\d+.*?>=([\d.]+)", requires))[:2] or None,
            binaries=(install.OLDEST_CAPABILITY[major],) if major in install.OLDEST_CAPABILITY else (),
            compiles_at_run_time=True,
            needs_avx=jaxlib is not None and jaxlib.installer != "conda",
            packages=owners(location, "version.py", packages, ["jax"]),
            companions={name: by_name[name].version if name in by_name else "not installed" for name in parts},
        )

    def refusal(self, build: Build, package: str, version: str) -> str | None:
        return "JAX checks the version of jaxlib when it is imported" if package == "jaxlib" else None

    def load_plan(self, build: Build, interpreter: Interpreter, system: str) -> list[Request]:
        major = build.cuda[0] if build.cuda else 0
        plugin = _on_path(interpreter, "jax_plugins", f"xla_cuda{major}")
        asker = _on_path(interpreter, f"jax_cuda{major}_plugin", "_versions.so") or _on_path(
            interpreter, "jaxlib", "cuda", "_versions.so"
        )
        if asker is None or major not in _LIBRARIES["cublas"][1]:
            raise LookupError("its CUDA plugin is incomplete, or is for a CUDA that this ipygpu does not know")
        start_up = (read_text(plugin, "__init__.py") if plugin else "") + read_text(
            build.location, "_src/xla_bridge.py"
        )
        plan = [
            Request((os.path.join(folder, "lib", name),), role="preload")
            for wheel, names in re.findall(r'^ +_load\("(\w+)", \[(.*)\]\)', start_up, re.MULTILINE)
            if (folder := _on_path(interpreter, "nvidia", wheel))
            for name in re.findall(r'"(.+?)"', names)
        ]
        # JAX refuses the GPU without any library that it checks at start-up, CUPTI included.
        checked = set(re.findall(r"^[^#\n]*cuda_versions\.(\w+)_get_version", start_up, re.MULTILINE))
        cudnn = build.cudnn[0] if build.cudnn else 9 if version_of(build.version) >= (0, 4, 29) else 8
        for key, (stem, versions) in _LIBRARIES.items():
            soname = f"lib{stem}.so.{versions.get(major, cudnn)}"
            names = (soname, "libcupti.so") if stem == "cupti" else (soname,)
            plan.append(Request(names, asker) if key in checked else Request(names, asker, "optional", "later"))
        return plan

    def xla_search(self, build: Build, interpreter: Interpreter, variables: Variables) -> XlaSearch:
        # `jax._src.lib._cuda_path` overrides XLA_FLAGS when it has an answer.
        wheel = _on_path(interpreter, "nvidia", "cu13") or _on_path(interpreter, "nvidia", "cuda_nvcc")
        preferred = variables.get("CUDA_ROOT") or wheel or xla.data_dir(variables)
        site = os.path.dirname(build.location)
        beside = os.path.join(site, "nvidia", "cu13" if build.cuda == (13,) else "cuda_nvcc")
        roots = (variables.get("CUDA_HOME", ""), "/usr/local/cuda", "/opt/cuda", beside, interpreter.prefix)
        return XlaSearch(preferred, tuple(filter(None, roots)))

    def falls_back_to_driver(self, build: Build) -> bool:
        return (0,) < version_of(build.version) < (0, 4, 25)

    def progress(self) -> Progress:
        if peek("jax", "__version__") is None:
            return Progress()
        # JAX keeps its settings in C++, so this one read goes through a property.
        platforms = getattr(peek("jax", "config"), "jax_platforms", None)
        is_off = bool(platforms) and str(platforms).split(",")[0].strip() not in ("cuda", "gpu")
        disabled_by = f"jax.config.update('jax_platforms', {platforms!r})" if is_off else None
        backends = peek("jax._src.xla_bridge", "_backends")
        if isinstance(backends, dict) and backends:
            return Progress("running", None if "cuda" in backends else 0, disabled_by=disabled_by)
        stage: Stage = "listed" if peek("jax._src.xla_bridge", "_plugins_registered") else "imported"
        return Progress(stage, disabled_by=disabled_by)

    def toolkit_variables(self, root: str, variables: Variables) -> Variables:
        return {"CUDA_ROOT": root}  # it sets XLA's flag itself, from this variable

    def disabling_variable(self, variables: Variables) -> str | None:
        for name in _PLATFORM_VARIABLES:
            if variables.get(name) and not variables[name].startswith(("cuda", "gpu")):
                return name
        return None

    def cpu_build_evidence(self) -> tuple[Evidence, ...]:
        return (Evidence("lacks", "a CUDA plugin (jax-cuda12-plugin or jax-cuda13-plugin)"),)

    def unsupported_system(self, system: str) -> Fix | None:
        return install.on_windows() if system == "Windows" else None

    def conda_cuda_package(self) -> str:
        return "jaxlib"

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        return install.cuda_builds(facts, build)

    def with_libraries(self, build: Build) -> str | None:
        return install.with_libraries(build)


def _site(package: Package) -> str:
    return os.path.dirname(package.metadata)


def _on_path(interpreter: Interpreter, *parts: str) -> str | None:
    return next(filter(os.path.exists, (os.path.join(site, *parts) for site in interpreter.path)), None)
