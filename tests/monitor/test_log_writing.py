"""What `LogWriter` puts in a file, and the files that it leaves alone."""

import csv
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ipygpu import IpygpuError
from ipygpu.monitor.log import columns, summary
from ipygpu.monitor.log.columns import Holder
from ipygpu.monitor.log.recorder import Recorder
from ipygpu.monitor.log.writer import LogWriter
from ipygpu.nvidia.nvml import Client, Gpu
from tests.monitor.fixtures.logs import MIB, START, gpu, rows, sample, told, write
from tests.support.properties import untimed
from tests.support.servers import until

FIXTURES = Path(__file__).parent / "fixtures"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gpu.csv"


def python(script, *arguments):
    start = f"import os, sys; sys.path += {sys.path!r}\nfrom tests.monitor.fixtures.logs import *\n"
    return subprocess.Popen(
        [sys.executable, "-c", start + script, *map(str, arguments)], stdin=-1, stdout=-1, text=True
    )


def test_each_gpu_of_each_new_sample_has_a_row(path):
    one = sample(0.7, gpu(0, 6144, 3072, power=212.3, throttled_by=("heat",)), gpu("1.10", utilization=None), cell=7)
    first, second = rows(write(path, [sample(0, status="starting"), one, one]))
    assert datetime.fromisoformat(first["time"]).timestamp() == int(first["unix_time"]) == START
    assert first["holders"] == (
        "train.ipynb (4242): 6144 MiB in cell 7 | python serve.py (11790): 3072 MiB | unattributed: 284 MiB"
    )
    assert [first[name] for name in ("memory_used_mib", "host_memory_used_mib", "power_w")] == ["9500", "9000", "212"]
    assert (first["throttled_by"], first["source"]) == ("heat", "measured")
    assert [second[name] for name in ("gpu", "utilization_percent", "power_w", "cell")] == ["GPU 1.10", "", "", "7"]


def test_a_terminals_log_has_the_cell_of_the_largest_holder_that_runs_one(path):
    one = sample(0, gpu(0, 100, 3072), gpu(1), cell=7, kernel="a/train.ipynb")
    del one["kernel"], one["cell"]
    one["devices"][0]["holders"][0]["kernel_id"] = "abc"
    assert [(row["kernel"], row["cell"]) for row in rows(write(path, [one]))] == [
        ("a/train.ipynb (4242)", "7"),
        ("", ""),
    ]


def test_a_reason_takes_the_place_of_readings(path):
    before = int(time.time())
    history = [
        sample(0, status="no-gpu", reason="No driver."),
        sample(1, Gpu("0", "uuid", "A100", error="Lost.")),
        sample(-10_000_000, gpu(0, 5000), status="stalled", reason="No answer."),
    ]
    written = rows(write(path, history))
    assert [(row["gpu"], row["status"], row["reason"]) for row in written] == [
        ("", "no-gpu", "No driver."),
        ("GPU 0", "error", "Lost."),
        ("", "stalled", "No answer."),
    ]
    assert {(row["memory_used_mib"], row["holders"], row["host_memory_used_mib"]) for row in written} == {
        ("", "", "9000")
    }
    assert before <= int(written[2]["unix_time"]) <= time.time()


def test_hundreds_of_holders_are_summed_and_an_unknown_size_is_not_zero(path):
    crowd = gpu(0, memory_used=5000 * MIB, clients=tuple(Client(pid, 10 * MIB, False) for pid in range(1, 501)))
    many, unsized = rows(write(path, [sample(0, crowd, gpu(1, clients=(Client(9, None, False),)))]))
    assert columns.decode_holders(many["holders"])[20:] == [Holder("480 others", 4800)]
    assert unsized["holders"].endswith("process 9: size unknown")


@untimed
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("=+-@\t\r\n'\"%|;, 1.e"), min_size=1))
@example("=cmd|' /C calc'!A0")
@example("a: 5 MiB in cell 3 | b")
@example("1.10")
@example("%41")
def test_any_name_stays_text_on_one_line_and_reads_back_unchanged(name):
    holders = [Holder(name, 5, 3), Holder(name)]
    alone, listed = columns.encode_text(name), columns.encode_holders(holders)
    for field in (alone, listed):
        assert not re.search(r"^[=+\-@ ]|[;\t\r\n\0]|^[\d.]+$", field.encode().decode())
    for left in (str, lambda field: field.removeprefix("'")):  # a spreadsheet may take the apostrophe
        assert (columns.decode_text(left(alone)), columns.decode_holders(left(listed))) == (name, holders)


def test_appending_keeps_one_header_and_a_row_torn_at_any_byte_is_never_misread(path):
    whole = write(path, [sample(0, gpu(0, 100)), sample(1, gpu(0, 9000), kernel='é, "x"')]).read_bytes()
    assert whole.startswith(b"\xef\xbb\xbftime,gpu,")
    for cut in range(whole.rindex(b"\n", 0, -1) + 2, len(whole) - 1):
        path.write_bytes(whole[:cut])
        assert "Left out: 1 incomplete row, at line 3." in told(path)
        write(path, [sample(2, gpu(0, 200))])
        assert path.read_bytes().startswith(whole[:cut])
        (series,) = summary.load(str(path)).gpus.values()
        assert [point.mib for point in series.stretches()[0]] == [384, 484]


def test_two_writers_share_a_new_file(path):
    script = "print(flush=True); input(); write(sys.argv[1], training(150, gpus=8))"
    writers = [python(script, path) for _ in range(2)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    for writer in writers:
        writer.communicate()
        assert writer.returncode == 0
    written = rows(path)
    assert (len(written), {row["source"] for row in written}) == (2400, {"measured"})
    assert len({row["run"] for row in written}) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"import torch", "is not a log"),
        (b"time,loss\n1,2\n", "is not a log"),
        ((FIXTURES / "saved-by-gnumeric.csv").read_bytes(), "another program has saved"),
        ((FIXTURES / "format-1.csv").read_bytes().replace(b"\n", b"\r\n"), "another program has saved"),
        ((FIXTURES / "format-1.csv").read_text("utf-8-sig").encode("utf-16"), "another program has saved"),
    ],
    ids=["script", "csv", "gnumeric", "crlf", "utf-16"],
)
def test_another_file_is_left_alone_also_when_it_replaces_the_log(path, content, cause):
    writer = LogWriter(path)
    path.write_bytes(content)
    writer.write(sample(0, gpu()))
    assert cause in writer.problem
    with pytest.raises(IpygpuError, match=cause):
        LogWriter(path)
    assert path.read_bytes() == content


def test_format_1_can_be_appended_to(path):
    shutil.copy(FIXTURES / "format-1.csv", path)
    assert "3 runs" in told(write(path, [sample(500, gpu())]))


def test_a_path_that_cannot_be_a_log_is_refused(tmp_path):
    cases = {tmp_path: "is a folder", tmp_path / "no/gpu.csv": "folder does not exist", "": "needs a file's name"}
    if sys.platform != "win32":
        os.mkfifo(tmp_path / "pipe")
        cases[tmp_path / "pipe"] = "not a plain file"
    for path, cause in cases.items():
        with pytest.raises(IpygpuError, match=cause):
            LogWriter(path)


def test_it_goes_on_when_a_folder_that_vanished_is_back_and_stops_when_closed(tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()
    writer = LogWriter(folder / "gpu.csv")
    shutil.rmtree(folder)
    writer.write(sample(0, gpu()))
    assert writer.problem.endswith("can't be written: its folder does not exist.")
    folder.mkdir()
    writer.write(sample(1, gpu()))
    writer.close()
    writer.write(sample(2, gpu()))
    assert (writer.problem, [int(row["unix_time"]) for row in rows(folder / "gpu.csv")]) == (None, [START + 1])


@posix
def test_a_write_that_only_partly_fits_leaves_whole_rows_and_a_forked_worker_writes_none(path):
    script = """
import resource
writer = LogWriter(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))
for one in training(20):
    writer.write(one)
print(writer.problem)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
child = os.fork()
writer.write(sample(99, gpu()))
if child:
    os.wait()
"""
    assert "can't be written: File too large." in python(script, path).communicate()[0]
    with open(path, encoding="utf-8", newline="") as file:
        assert {len(fields) for fields in csv.reader(file)} == {len(columns.COLUMNS)}
    assert [int(row["unix_time"]) - START for row in rows(path)] == [0, 1, 2, 99]


def test_a_disk_that_hangs_holds_nobody_up_and_the_rows_follow_later(path):
    answers = threading.Event()

    class OnHungDisk(LogWriter):
        def write(self, sample):
            answers.wait()
            super().write(sample)

    recorder = Recorder(OnHungDisk(path), lambda: sample(0, gpu()))
    recorder.add_sample()
    recorder.add_cell_start("train.ipynb (4242)", 3, simulated=False)
    assert not rows(path)
    answers.set()
    until(lambda: [row["status"] for row in rows(path)] == ["ok", "cell-start"])
    recorder.close()


def test_the_writer_imports_nothing_heavy():
    script = "import sys, ipygpu.monitor.log.writer; print({'numpy', 'plotly', 'IPython', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
