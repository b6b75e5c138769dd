"""Small memory snapshots in PyTorch's layout, for tests that have no PyTorch."""

import pickle

MIB = 2**20
SITE = "/env/lib/python3.11/site-packages/torch"


def stack(*calls):
    """Each call is (file, line, function), from the innermost."""
    return [{"filename": file, "line": line, "name": function} for file, line, function in calls]


def training(script="/home/ada/train.py", site=SITE):
    """One step on one GPU. Its peak is 64 MiB of weights, 256 MiB of activations and 64 MiB of gradients."""
    loading = stack((f"{site}/nn/modules/module.py", 900, "_apply"), (script, 4, "<module>"))
    forward = stack(
        (script, 12, "forward"), (f"{site}/nn/modules/module.py", 1700, "_call_impl"), (script, 20, "<module>")
    )
    weights, activations, gradients = (2**40 + number * 2**30 for number in range(3))
    trace = [
        ("segment_alloc", weights, 64, loading),
        ("alloc", weights, 64, loading),
        ("segment_alloc", activations, 256, forward),
        ("alloc", activations, 256, forward),
        ("segment_alloc", gradients, 64, []),
        ("alloc", gradients, 64, []),
        ("free_requested", activations, 256, []),
        ("free_completed", activations, 256, []),
    ]
    return {
        "segments": [
            segment(weights, 64 * MIB, "active_allocated", loading),
            segment(activations, 256 * MIB, "inactive", []),
            segment(gradients, 64 * MIB, "active_allocated", []),
        ],
        "device_traces": [
            [
                {"action": action, "addr": address, "size": mib * MIB, "time_us": 1000 * number, "frames": frames}
                for number, (action, address, mib, frames) in enumerate(trace)
            ]
        ],
    }


def segment(address, size, state, frames):
    block = {"address": address, "size": size, "requested_size": size, "state": state, "frames": frames}
    return {
        "device": 0,
        "address": address,
        "total_size": size,
        "segment_type": "large",
        "segment_pool_id": (0, 0),
        "blocks": [block],
    }


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content, 4))
    return path
