"""Which place each stretch of time is given to, when the sampler loses the GIL at an awkward moment."""

import os
import threading
import time
from functools import partial

import pytest

from ipygpu.profiling.record import switching
from ipygpu.profiling.record.pace import Pace


@pytest.mark.skipif(os.name == "nt", reason="on Windows the sampler does not release the GIL a second time")
def test_time_lost_in_the_middle_of_a_sample_goes_to_where_the_thread_was_at_its_end(monkeypatch):
    """On a busy machine, the thread has moved on by the time that the sampler could look again."""
    arrived, leave = threading.Semaphore(0), threading.Semaphore(0)

    def stay():
        arrived.release()
        leave.acquire()

    def first_line():
        stay()

    def long_call():
        stay()

    def move_on(seconds=0):
        leave.release()
        arrived.acquire()
        time.sleep(seconds)

    thread = threading.Thread(target=lambda: (first_line(), long_call(), arrived.release()), daemon=True)
    thread.start()
    arrived.acquire()
    monkeypatch.setattr(switching, "_RELEASE_THE_GIL", partial(move_on, 0.1))
    (first, _, first_end), (second, start, end) = Pace(since=time.perf_counter_ns()).next_samples()
    move_on()
    thread.join()

    def functions(snapshot):
        return {frame.f_code.co_name for frame, _ in snapshot.stack(thread.ident)} & {"first_line", "long_call"}

    assert (functions(first), functions(second)) == ({"first_line"}, {"long_call"})
    assert start == first_end
    assert end - start > 50_000_000
