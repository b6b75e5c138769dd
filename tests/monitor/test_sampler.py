"""The sampler's thread."""

import threading
import time

from ipygpu.monitor.sampler import Sampler
from tests.support.servers import until


class Preempted(Sampler):
    """A caller that has just seen the lease alive loses the processor until well after its end."""

    @property
    def is_active(self):
        is_active = super().is_active
        if is_active and threading.current_thread() is threading.main_thread():
            time.sleep(0.6)
        return is_active


def test_a_lease_that_is_renewed_just_as_it_ends_keeps_it_sampling():
    sampler = Preempted(demo=True, interval=0.02)
    sampler.keep_sampling(0.3)
    sampler.keep_sampling(60)
    renewed = time.time()
    try:
        assert until(lambda: sampler.latest().time > renewed, 20)
    finally:
        sampler.stop()
