"""What is said of a log, as it was written and as spreadsheets save it."""

import csv
import gzip
import io
import random
import re
import sys
from datetime import datetime
from pathlib import Path

import pytest

from ipygpu import IpygpuError
from ipygpu.monitor.log import columns, reader, series, summary
from ipygpu.monitor.log.writer import LogWriter
from ipygpu.nvidia.nvml import Client
from tests.monitor.fixtures.logs import START, gpu, rows, sample, told, write

FIXTURES = Path(__file__).parent / "fixtures"
FORMAT_1 = FIXTURES / "format-1.csv"
NUMBERS = [name for name in columns.COLUMNS if re.search("_mib|_percent|cell|unix", name)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gpu.csv"


def clock(second):
    return datetime.fromtimestamp(START + second).strftime("%H:%M:%S")


def saved(path, *, names=columns.COLUMNS, order=list, above="", encoding="utf-8", dialect=None, **changes):
    """Format 1 as a spreadsheet might save it. Each of `changes` rewrites the values of one column."""
    text = io.StringIO()
    table = csv.DictWriter(text, names, restval="a note,\non two lines", extrasaction="ignore", **dialect or {})
    table.writeheader()
    for row in order(rows(FORMAT_1)):
        table.writerow(row | {name: change(row[name]) for name, change in changes.items() if row[name]})
    path.write_bytes((above + text.getvalue()).encode(encoding))
    return path


def numbers(spell):
    return dict.fromkeys(NUMBERS, lambda value: spell(int(value)))


def without(*names):
    return [name for name in columns.COLUMNS if name not in names]


def to_the_minute(value):
    return datetime.fromisoformat(value).strftime("%d/%m/%Y %H:%M")


def test_format_1_opens():
    """Never write this fixture again: it stands for the logs that users already have."""
    said = told(FORMAT_1)
    for sentence in (
        f"Over 73 s, GPU 0 peaked at 15.8 GiB of 16.0 GiB at {clock(1)}, when =modèle; v2.ipynb (4242) held 12.5 GiB "
        f"in cell 7. The log ends at {clock(72)}, during cell 2 of train.ipynb (4300).",
        "node7 · 2 runs",
        f"Before that, run 1 ended at {clock(2)}, during cell 7 of =modèle; v2.ipynb (4242).",
        f"! Host RAM peaked at 31.2 GiB of 32.0 GiB at {clock(2)}",
        f"No readings of any GPU at {clock(70)}: The NVIDIA driver was updated, and the machine needs a reboot.",
        f"No readings of GPU 0 at {clock(72)}: The GPU has fallen off the bus.",
        f"of run 1, at {clock(2)} GPU 0 9.3 GiB of 16.0 GiB =modèle; v2.ipynb (4242): 6.0 GiB in cell 7,",
        "GPU 1.1 1.3 GiB of 5.0 GiB",
        "GPU 1.10 284 MiB of 5.0 GiB",
    ):
        assert sentence in said


def test_what_a_real_spreadsheet_saved_says_the_same():
    """Gnumeric 1.12.55 saved format 1 as a workbook, and that as CSV. It made 1.799E+09 of each unix_time."""
    assert told(FIXTURES / "saved-by-gnumeric.csv") == told(FORMAT_1)


SAME = {
    "decimal commas": {"dialect": {"delimiter": ";"}, **numbers(lambda value: f"{value},00")},
    "thousands": {"time": to_the_minute, **numbers(lambda value: f"{value:,}")},
    "German thousands": numbers(lambda value: f"{value:,.2f}".translate(str.maketrans(",.", ".,"))),
    "percent signs": {"utilization_percent": lambda value: f"{value}%"},
    "Unicode text": {"dialect": {"delimiter": "\t"}, "encoding": "utf-16"},
    "old Mac": {"dialect": {"lineterminator": "\r", "quoting": csv.QUOTE_ALL}},
    "title": {"above": "sep=;\r\nMy crash;;\r\n\r\n", "dialect": {"delimiter": ";"}, "encoding": "utf-8-sig"},
    "columns moved": {"names": ["notes", *reversed(without("power_w", "gpu_name"))]},
    "sorted": {"order": lambda table: sorted(table, key=lambda row: row["memory_used_mib"], reverse=True)},
    "no seconds": {"time": to_the_minute},
    "no zone": {"time": lambda value: value[:19].replace("T", " ")},
    "no time": {"names": without("time")},
    "no unix_time": {"names": without("unix_time")},
    "rounded unix_time": {"unix_time": lambda value: "1798880000"},
    "exact exponents": {"time": to_the_minute, **numbers(lambda value: f"{value:.9E}")},
}


@pytest.mark.parametrize("form", SAME)
def test_a_log_that_was_saved_again_says_the_same(path, form):
    assert told(saved(path, **SAME[form])) == told(FORMAT_1)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"memory_used_mib": lambda value: f"{int(value):.2E}"}, "Some figures were rounded"),
        ({"encoding": "cp1252"}, "when =mod\ufffdle; v2.ipynb (4242) held 12.5 GiB"),
        ({"names": without("gpu")}, "the highest reading of all the GPUs"),
        ({"names": without("unix_time"), "time": lambda value: value[:19]}, "lost their time zone"),
    ],
)
def test_what_was_lost_shows(path, form, expected):
    assert expected in told(saved(path, **form))


@pytest.mark.parametrize("name", columns.COLUMNS)
def test_it_opens_without_any_one_column(path, name):
    said = told(saved(path, names=without(name)))
    assert "None" not in said
    assert "peaked at 15.8 GiB" in said or name == "memory_used_mib"
    assert "no cell running" not in said


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"time": to_the_minute, "unix_time": lambda value: "1.80E+09"}, "Line 2 .* has no exact time"),
        ({"time": to_the_minute, "unix_time": lambda value: "1798880000"}, "Line 2 .* has no exact time"),
        (
            {"memory_used_mib": lambda value: "4,000"},
            "Line 2 .* '4,000' under memory_used_mib, which could be 4 or 4000",
        ),
        ({"memory_used_mib": lambda value: "####"}, "Line 2 .* '####' under memory_used_mib"),
        ({"names": [*columns.COLUMNS, "cell"]}, "Line 1 .* two columns called cell"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_line_and_the_cause(path, form, cause):
    with pytest.raises(IpygpuError, match=cause):
        told(saved(path, **form))


def test_rows_that_were_each_saved_as_one_cell_say_the_same(path):
    with path.open("w", encoding="utf-8", newline="") as file:
        lines = FORMAT_1.read_text("utf-8-sig").splitlines()
        csv.writer(file, delimiter=";", quoting=csv.QUOTE_ALL).writerows([line] for line in lines)
    assert told(path) == told(FORMAT_1)


def test_logs_that_were_joined_open_unless_a_row_ran_into_the_next(path):
    whole = FORMAT_1.read_bytes()
    path.write_bytes(whole + b"\n,,,\n" + whole + b"\0" * 300)
    assert told(path) == told(FORMAT_1)
    for cut, cause in (
        (len(whole) - 30, "Line 19 .* fields"),
        (whole.index(b"needs a reboot"), "Line 12 .* quotation"),
    ):
        path.write_bytes(whole[:cut] + whole)
        with pytest.raises(IpygpuError, match=cause):
            told(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (random.Random(1).randbytes(5000), "is a binary file"),
        (b"PK\x03\x04" + bytes(50), "is a workbook"),
        (gzip.compress(b"time"), "packed with gzip. Unpack it"),
        (b"timestamp, index, memory.used [MiB]\n2027/01/02 10:00:00.000, 0, 5 MiB\n", "nvidia-smi's CSV"),
        (b"epoch,loss\n1,0.5\n", "is not a log"),
        (b"x" * 10**6, "is not a log"),
        (",".join(columns.COLUMNS).encode(), "no samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(IpygpuError, match=cause):
        told(path)


def test_a_folder_and_a_missing_file_are_named(path):
    for target, cause in ((path.parent, "is a folder"), (path, "can't be read")):
        with pytest.raises(IpygpuError, match=cause):
            told(target)


@pytest.mark.skipif(sys.platform == "win32", reason="the file would not be sparse")
def test_a_file_past_the_limit_is_refused_unread(path):
    with path.open("wb") as file:
        file.truncate(reader.LARGEST_FILE + 1)
    with pytest.raises(IpygpuError, match="larger than 2 GiB"):
        told(path)


def test_thinning_keeps_the_peak_every_gap_and_the_end_in_any_order(path):
    seconds = [second for second in range(5000) if not 2001 <= second < 2007]
    history = (sample(second, gpu(0, 15000 if second == 1234 else 1 + second % 7)) for second in seconds)
    header, *lines = write(path, history).read_bytes().splitlines(keepends=True)
    drawn = []
    for _ in range(2):
        (line,) = summary.load(str(path)).gpus.values()
        drawn.append([[(point.row.time - START, point.mib) for point in part] for part in line.stretches()])
        random.Random(1).shuffle(lines)
        path.write_bytes(header + b"".join(lines))
    before, after = drawn[0]
    assert drawn[1] == drawn[0]
    assert (1234, 15284) in before
    assert before[-1][0] < 2001 < after[0][0]
    assert [second for second, _ in after[-300:]] == list(range(4700, 5000))
    assert len(before + after) <= series.MOST_POINTS + series.TAIL_SECONDS


def test_how_it_ends(path):
    writer = LogWriter(path)
    writer.write(sample(0, status="no-gpu", reason="No NVIDIA driver was found."))
    assert told(path).startswith(f"i Over 1 s, the log has no reading of a GPU's memory. The log ends at {clock(0)}. ")
    writer.write_cell_start("train.ipynb (4242)", 3, START + 0.5, simulated=False)
    assert "just after cell 3 of train.ipynb (4242) began." in told(path)
    writer.write(sample(1, gpu(0, 5, clients=(Client(9, None, False),))))
    assert f"process 9, with no size known. The log ends at {clock(1)}, with no cell running." in told(path)


def test_the_peak_is_of_a_gpu_that_the_kernel_used(path):
    assert "GPU 1 peaked at 1.0 GiB" in told(write(path, [sample(0, gpu(0, other=15000), gpu(1, 740))]))


def test_a_simulated_gpu_is_kept_apart_and_labelled(path):
    write(path, [sample(0, gpu(0, 9000)) | {"simulated": True}])
    assert "simulated GPU 0 peaked at 9.1 GiB" in told(path)
    write(path, [sample(1, gpu(0, 740))])
    assert ", GPU 0 peaked at 1.0 GiB" in told(path)
