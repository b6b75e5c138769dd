"""Chooses what `ipygpu watch` does with its output: a live view, one reading, or a line of JSON for each sample."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ipygpu.errors import IpygpuError
from ipygpu.monitor.terminal import screen
from ipygpu.monitor.terminal.feed import INTERVAL, Feed

# Longer than a stall, because a healthy driver that is not kept loaded can take seconds to start several GPUs.
_GIVE_UP_SECONDS = 10


def run(*, once: bool, as_json: bool, log: str | None, demo: bool) -> bool:
    """Returns False if a single reading was asked for, and there is no GPU or one could not be read."""
    obstacle = None if once or as_json else screen.obstacle()
    once = once or (obstacle is not None and log is None)
    with Feed(demo=demo, log=log, once=once) as feed:
        if once:
            return _print_one(feed, as_json=as_json, obstacle=obstacle)
        with suppress(KeyboardInterrupt):  # the usual way to end these
            if as_json:
                for sample in _series(feed):
                    print(json.dumps(sample), flush=True)
            elif obstacle:
                _only_log(feed)
            else:
                from ipygpu.monitor.terminal import live

                live.show(feed)
    return True


def _print_one(feed: Feed, *, as_json: bool, obstacle: str | None) -> bool:
    if not as_json:
        from ipygpu.monitor.terminal import layout  # while the driver starts
    sample = feed.first(_GIVE_UP_SECONDS)
    if as_json:
        print(json.dumps(sample), flush=True)
    else:
        screen.print_lines(layout.whole(sample, screen.width_for_printing(), sys.stdout.encoding))
    if obstacle:
        _tell(f"This is one reading. {obstacle}")
    if feed.log_problem:
        raise IpygpuError(feed.log_problem)
    return sample["status"] == "ok" and sample["fresh"] and not any(device["error"] for device in sample["devices"])


def _only_log(feed: Feed) -> None:
    """For `nohup` and batch jobs, whose output would otherwise grow by a screenful each second."""
    from ipygpu.monitor.terminal import layout

    reason = None
    for number, sample in enumerate(_series(feed)):
        if number == 0:
            screen.print_lines(layout.whole(sample, screen.width_for_printing(), sys.stdout.encoding))
            _tell(f"Logging to {feed.log_path} until interrupted.")
        elif sample["reason"] and not reason:
            _tell(sample["reason"])
        reason = sample["reason"]


def _series(feed: Feed) -> Iterator[dict[str, Any]]:
    """Each new sample and, while the driver hangs, the last one again, marked as stalled."""
    problem = None
    last_time = None
    while True:
        is_new = feed.wait(INTERVAL)
        sample = feed.latest()
        if (is_new and sample["time"] != last_time) or sample["status"] == "stalled":
            last_time = sample["time"]
            yield sample
        if feed.log_problem and feed.log_problem != problem:
            _tell(feed.log_problem)
        problem = feed.log_problem


def _tell(message: str) -> None:
    from ipygpu.display.page import printable

    print(f"ipygpu: {printable(message)}", file=sys.stderr, flush=True)
