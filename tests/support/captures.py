"""Small captures, written byte by byte so that they share no code with the readers."""

import json


def _varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def xplane(planes, errors=()):
    """`planes` is {plane: {line: [(name, start, duration, stats?)]}}, in microseconds."""
    space = b"".join(_field(2, error) for error in errors)
    for plane, lines in planes.items():
        names, stat_names, body = {}, {}, [_field(2, plane)]
        for line, events in lines.items():
            parts = [_field(2, line), _field(3, 5_000)]
            for name, start, duration, *stats in events:
                event = _field(1, names.setdefault(name, len(names) + 1))
                event += _field(2, round(start * 10**6)) + _field(3, round(duration * 10**6))
                for key, value in dict(*stats).items():
                    stat = _field(1, stat_names.setdefault(key, len(stat_names) + 1))
                    event += _field(4, stat + _field(4 if isinstance(value, int) else 5, value))
                parts.append(_field(4, event))
            body.append(_field(3, b"".join(parts)))
        for number, table in ((4, names), (5, stat_names)):
            body += [_field(number, _field(1, key) + _field(2, _field(2, name))) for name, key in table.items()]
        space += _field(1, b"".join(body))
    return space


def span(category, name, start, duration, thread=1, **details):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 0,
        "tid": thread,
        "ts": start,
        "dur": duration,
        "args": details,
    }


def kineto(events):
    return json.dumps(
        {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Card"}], "traceEvents": events}
    ).encode()


def torch_steps(count=4, *, waiting=0, copying=0, computing=0, compiling=0, length=1000):
    """Steps of `length` microseconds, each with these phases one after another."""
    events = []
    for step in range(count):
        start = time = 1_700_000_000_000_000 + step * length
        events.append(span("user_annotation", f"ProfilerStep#{step}", start, length))
        for category, name, duration, thread in (
            ("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", waiting, 1),
            ("user_annotation", "_compile.compile_inner (dynamo_timed)", compiling, 1),
            ("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", copying, 7),
            ("kernel", "gemm", computing, 7),
        ):
            if duration:
                events.append(span(category, name, time, duration, thread, device=0))
                time += duration
    return events
