"""Real signals, sent to this process."""

import signal

import pytest

from ipygpu.system import interrupts
from ipygpu.system.tasks import spawn


def steps_done(*, signals):
    done = []
    try:
        with interrupts.deferred():
            for number in range(signals):
                signal.raise_signal(signal.SIGINT)
                done.append(number)
    except KeyboardInterrupt:
        done.append("interrupted")
    return done


@pytest.mark.parametrize(("signals", "done"), [(0, []), (1, [0, "interrupted"]), (3, [0, "interrupted"])])
def test_the_first_interrupt_waits_and_the_second_does_not(signals, done):
    usual = signal.getsignal(signal.SIGINT)
    assert steps_done(signals=signals) == done
    assert signal.getsignal(signal.SIGINT) is usual


def test_an_ignored_interrupt_stays_ignored():
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert steps_done(signals=2) == [0, 1]
    finally:
        signal.signal(signal.SIGINT, usual)


def test_another_thread_may_use_it():
    assert spawn(lambda: steps_done(signals=0)).result() == []
