"""What the recorders of TensorFlow and JAX share, because both use XLA's profiler."""

from __future__ import annotations

from typing import Any

from ipygpu.frameworks.base.profiler import EndStep, Recorder


class XlaRecorder(Recorder):
    """It does not watch optimizers: they run inside a compiled function, where Python does not see them."""

    def begin_step(self, number: int) -> EndStep:
        annotation: Any = self.annotate("train")
        annotation.__enter__()

        def end(is_finished: bool) -> None:
            if is_finished:  # an annotation becomes a step by being given a number
                annotation.set_metadata(step_num=number, _r=1)
            annotation.__exit__(None, None, None)

        return end
