"""`%gpucheck`, and what all the magics share, in real kernels."""

import psutil
import pytest

from tests.support import layouts
from tests.support.captures import kineto, torch_steps
from tests.support.lab import codes, evidence, faults


@pytest.fixture
def env(env):
    return env.with_ipygpu()


def test_it_shows_one_output_and_touches_nothing(lab, env):
    kernel = lab.kernel_in(env)
    kernel.run("import os, sys, threading")
    before = kernel.value("[dict(os.environ), sys.path]")
    cell = kernel.run("%gpucheck")
    assert (len(cell.of("display_data")), cell.of("execute_result", "stream")) == (1, [])
    assert set(cell.displays[-1]) == {"text/html", "text/plain"}
    assert cell.text.startswith("✓ TensorFlow 2.21.0 is ready")
    assert "ran your bash start-up files" in cell.text
    assert kernel.value("[dict(os.environ), sys.path]") == before
    assert kernel.value("[Out, 'tensorflow' in sys.modules]") == [{}, False]
    mapped = [mapping.path for mapping in psutil.Process(kernel.pid).memory_maps()]
    assert not [path for path in mapped if "libcu" in path or "nvidia" in path]
    assert psutil.Process(kernel.pid).children() == list(lab.temporary.glob("ipygpu*")) == []


def test_loading_imports_none_of_the_heavy_parts(lab, env):
    modules = lab.kernel_in(env).value("list(__import__('sys').modules)")
    assert not {"jinja2", "rich", "ipygpu.facts"} & set(modules)


def test_the_python_api_returns_the_same_report(lab, env):
    kernel = lab.kernel_in(env)
    (result,) = kernel.run("import ipygpu; report = ipygpu.check(); report").of("execute_result")
    assert result["data"] == kernel.run("%gpucheck").displays[-1]
    assert kernel.value("[report.verdict, report.frameworks['tensorflow'].gpu, isinstance(report, ipygpu.Report)]") == [
        "ok",
        "ready",
        True,
    ]


def test_the_library_path_set_in_a_cell_is_too_late(lab, env):
    folder = env.move("libcufft.so*", lab.root / "cuda")
    kernel = lab.kernel_in(env)
    kernel.run(f"%env LD_LIBRARY_PATH={lab.library_path(folder)}")
    assert faults(kernel.json("%gpucheck")) == ["path-set-too-late"]
    assert kernel.value(layouts.opens(env, "libcufft.so.11")) is False


def test_a_library_that_is_already_loaded_wins(lab, env):
    folder = env.move("libcufft.so*", lab.root / "cuda")
    kernel = lab.kernel_in(env)
    kernel.run(f"import ctypes; ctypes.CDLL({str(folder / 'libcufft.so.11')!r})")
    assert faults(kernel.json("%gpucheck")) == []
    assert kernel.value(layouts.opens(env, "libcufft.so.11")) is True


def test_one_folder_under_two_names_is_one_install(lab, env):
    (lab.root / "linked").symlink_to(env.site / "nvidia/cudnn/lib")
    kernel = lab.kernel_in(env, LD_LIBRARY_PATH=lab.library_path(lab.root / "linked"), PATH=env.prefix / "bin")
    assert kernel.value(layouts.opens(env, "libcudnn.so.9")) is True
    assert not [code for code in codes(kernel.json("%gpucheck")) if code.startswith(("cudnn", "library"))]


def test_the_servers_variables_show_where_the_path_was_lost(lab, env):
    folder = env.move("libcufft.so*", lab.root / "cuda")
    lab.register("clobbers", env.python, env={"LD_LIBRARY_PATH": str(lab.driver)})
    kernel = lab.kernel("clobbers", LD_LIBRARY_PATH=lab.library_path(folder))
    kernel.run("%load_ext ipygpu")
    assert "the kernel's spec or launcher replaces it" in evidence(kernel.json("%gpucheck"))
    assert "Jupyter server" in kernel.run("%gpucheck").text


def test_the_framework_is_in_another_registered_kernel(lab, env, make_env):
    lab.register("training", env.python)
    report = lab.kernel_in(make_env("bare", tensorflow=False).with_ipygpu()).json("%gpucheck")
    assert faults(report) == ["wrong-environment"]
    assert "Switch to the kernel 'training'" in report["findings"][0]["fix"]["text"]


def test_shell_escapes_that_reach_another_environment(lab, env):
    layouts.write(lab.root / "bin/python", "").chmod(0o755)
    assert "commands-from-other-env" in codes(lab.kernel_in(env, PATH=lab.root / "bin").json("%gpucheck"))
    kernel = lab.kernel("ml", PATH=f"{env.prefix}/bin:{lab.root / 'bin'}")
    kernel.run("%load_ext ipygpu")
    assert "commands-from-other-env" not in codes(kernel.json("%gpucheck"))


def test_a_slow_driver_updates_the_same_output(lab, env):
    layouts.asker(env.site, without=["cusolver"])
    cell = lab.kernel_in(env, STANDIN="cuinit_ms=4000").run("%gpucheck")
    assert len(cell.of("display_data")) == 1
    waiting = [data["text/plain"] for data in cell.displays[:-1]]
    assert any("Waiting for the driver" in text and "cuSOLVER is installed" in text for text in waiting)
    assert "✓ driver" in cell.text


def test_the_time_limit_can_be_configured(lab, env):
    kernel = lab.kernel_in(env, STANDIN="cuinit_ms=100000")
    kernel.run("%config GpuMagics.timeout = 1")
    assert "did not answer within 1 s" in kernel.run("%gpucheck").text


def test_an_interrupt_leaves_no_traceback_and_no_child(lab, env):
    kernel = lab.kernel_in(env, STANDIN="cuinit_ms=100000")
    cell = kernel.run("%gpucheck --timeout 200", ok=False, interrupt_on="display_data")
    assert (cell.stream("stderr").strip(), cell.of("error"), cell.text) == ("UsageError: Interrupted.", [], "")
    assert psutil.Process(kernel.pid).children() == []


def test_an_interrupt_just_as_progress_is_sent_still_clears_it(lab, env):
    kernel = lab.kernel_in(env, STANDIN="cuinit_ms=100000")
    kernel.run("""
import signal
publisher = get_ipython().display_pub
def publish(*arguments, **named):
    del publisher.publish
    publisher.publish(*arguments, **named)
    signal.raise_signal(signal.SIGINT)
publisher.publish = publish
""")
    cell = kernel.run("%gpucheck --timeout 200", ok=False)
    assert (cell.stream("stderr").strip(), cell.text) == ("UsageError: Interrupted.", "")
    shown, cleared = cell.of("display_data", "update_display_data")
    assert shown["transient"] == cleared["transient"]


def test_an_interrupt_just_as_a_child_starts_still_ends_it(lab, env):
    layouts.write(lab.root / "hangs", "#!/bin/sh\nexec sleep 200\n").chmod(0o755)
    kernel = lab.kernel_in(env)
    kernel.run("""
import signal, subprocess, threading
class Popen(subprocess.Popen):
    def __init__(self, *arguments, **named):
        super().__init__(*arguments, **named)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
subprocess.Popen = Popen
""")
    cell = kernel.run(f"%gpucheck --no-shell --timeout 200 --python {lab.root / 'hangs'}", ok=False)
    assert cell.stream("stderr").strip() == "UsageError: Interrupted."
    assert psutil.Process(kernel.pid).children() == []


def test_arguments_and_their_errors(lab, env, make_env):
    kernel = lab.kernel_in(env)
    other = make_env("with space")
    assert kernel.json(f'%gpucheck --python "{other.python}"')["facts"]["interpreter"]["prefix"] == str(other.prefix)
    assert "libcufft.so.11" in kernel.run("%gpucheck --verbose  # a comment").text
    for line in (
        "--bogus",
        "--kernel nope",
        "--framework mxnet",
        "--python 'unclosed",
        "--framework jax --require-gpu",
    ):
        cell = kernel.run(f"%gpucheck {line}", ok=False)
        assert (cell.stream("stderr")[:11], cell.of("error")) == ("UsageError:", [])
    manual = kernel.run("%gpucheck?").reply["payload"][0]["data"]["text/plain"]
    assert "--all-kernels" in manual


@pytest.mark.parametrize(
    "magic", ["gpucheck --no-shell", "gpufix --dry-run", "gpuwatch", "gpumem", "gpuprofile t.json"]
)
def test_a_comment_is_ignored(lab, env, magic):
    (lab.work / "t.json").write_bytes(kineto(torch_steps(waiting=500, computing=9)))
    kernel = lab.kernel_in(env)
    kernel.run("calls = []")
    for comment in ("# why won't it work", "#note", '# is 6" --help enough?', "\t#{calls.append(1)} $calls"):
        cell = kernel.run(f"%{magic} {comment}")
        assert (bool(cell.of("display_data")), cell.reply["payload"]) == (True, [])
    assert kernel.value("calls") == []


def test_a_cell_magic_ignores_a_comment(lab, env):
    kernel = lab.kernel_in(env)
    assert kernel.run("%%gpumem #why won't it fit?\nprint('ran')").stream("stdout") == "ran\n"
    refusal = kernel.run("%%gpuprofile t.json # it's {slow}?\npass", ok=False).stream("stderr")
    assert "--logdir" in refusal
    assert "quotation" not in refusal


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("a#b", "a#b"),
        ("'#a'", "#a"),
        ("'#' # it's quoted", "#"),
        ('"a #b" #c', "a #b"),
        (r"a\ #b", "a #b"),
        ("{outer} # {undefined} $undefined", "global"),
        ('"$inner" # {', "local #1"),
    ],
)
def test_what_comes_before_a_comment_is_kept_and_expanded(lab, env, words, name):
    cell = f"outer = 'global'\ndef check(inner):\n    %gpucheck --kernel {words}\ncheck('local #1')"
    assert repr(name) in lab.kernel_in(env).run(cell, ok=False).stream("stderr")


def test_help_is_shown_and_nothing_is_run(lab, env):
    kernel = lab.kernel_in(env)
    flags = {"gpucheck": "--pid", "gpufix": "--undo", "gpuwatch": "--demo", "gpumem": "--free", "gpuprofile": "--steps"}
    lines = [f"%{magic} {words}" for magic in flags for words in ("--help", "-h # what's this?", "--bogus --help")]
    for line in (*lines, "%%gpumem --help\n1 / 0", "%%gpuprofile -h\n1 / 0"):
        magic, cell = line.split()[0].lstrip("%"), kernel.run(line)
        assert cell.stream("stdout").startswith(f"Usage:\n  %{magic} ")
        assert flags[magic] in cell.stream("stdout")
        assert cell.of("display_data", "execute_result") == []


def test_reloading_leaves_one_hook_and_unloading_none(lab, env):
    kernel = lab.kernel_in(env)
    hooks = "sum('ipygpu' in repr(hook) for hook in get_ipython().events.callbacks['post_run_cell'])"
    kernel.run("%reload_ext ipygpu")
    assert kernel.value(hooks) == 1
    assert kernel.value("len(__import__('ipygpu.session').session.current()._listeners)") == 1
    kernel.run("%unload_ext ipygpu")
    assert kernel.value(hooks) == 0


def test_terminal_ipython_gets_text(lab, env):
    done = lab.run(env.python, "-m", "IPython", "--ext", "ipygpu", "-c", "%gpucheck")
    assert "✓ TensorFlow 2.21.0 is ready" in done.stdout
