"""Constructed captures of a host that launches work on a GPU's streams. Times are in microseconds."""

import itertools
import json
from contextlib import contextmanager

from tests.support.captures import span

START = 1_700_000_000_000_000
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


class Host:
    """Each stream runs what it is given in order, while the host carries on."""

    def __init__(self, capability=(8, 0)):
        self.now, self.events, self.capability = START, [], capability
        self._free, self._links, self._steps = {}, itertools.count(100), itertools.count()

    def call(self, name, length, category="cuda_runtime", **details):
        self.events.append(span(category, name, self.now, length, **details))
        self.now += length

    def launch(self, name, length, *, takes=10, stream=7, device=0, category="kernel", call="cudaLaunchKernel"):
        link = next(self._links)
        self.call(call, takes, correlation=link)
        start = max(self.now, self._free.get((device, stream), 0))
        self.events.append(span(category, name, start, length, stream, device=device, correlation=link))
        self._free[device, stream] = start + length

    def copy(self, name, length, **options):
        self.launch(f"Memcpy {name}", length, category="gpu_memcpy", call="cudaMemcpyAsync", **options)

    def wait(self, call="cudaStreamSynchronize"):
        self.call(call, max(self.now, *self._free.values()) - self.now + 5)

    @contextmanager
    def within(self, name, category="user_annotation"):
        start = self.now
        yield
        self.events.append(span(category, name, start, self.now - start))

    def python(self, name):
        return self.within(name, "python_function")

    def steps(self, count=4):
        for step in range(count):
            with self.within(f"ProfilerStep#{next(self._steps)}"):
                yield step

    def saved(self, rank=None, world_size=None):
        major, minor = self.capability
        top = {
            "schemaVersion": 1,
            "deviceProperties": [{"id": 0, "name": "NVIDIA Card", "computeMajor": major, "computeMinor": minor}],
        }
        if rank is not None:
            top["distributedInfo"] = {"backend": "nccl", "rank": rank, "world_size": world_size}
        return json.dumps(top | {"traceEvents": self.events}).encode()


def job(folder, delays, *, world_size=None, clocks=None):
    """Each rank waits for its input, computes for 30 ms, and then all-reduces until 2 ms after the last has come."""
    folder.mkdir(exist_ok=True)
    for rank, delay in enumerate(delays):
        host = Host()
        host.now += clocks[rank] if clocks else 0
        for _ in host.steps():
            host.call("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", delay, "user_annotation")
            host.launch("gemm", 30_000)
            host.launch(ALL_REDUCE, max(delays) - delay + 2000)
            host.wait()
        (folder / f"rank-{rank}.json").write_bytes(host.saved(rank, world_size or len(delays)))
    return folder
