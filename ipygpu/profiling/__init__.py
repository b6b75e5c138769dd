"""Captures: a recorder writes one, a reader turns it into a trace, and the analysis says why it is slow."""

DEFAULT_STEPS = 20
DEFAULT_SECONDS = 5.0
DEFAULT_LOGDIR = "gpu-profiles"

# Annotations that the recorders write and the readers know. Saved captures hold them, so they never change.
INPUT_MARK = "ipygpu: next batch"
UNFINISHED_MARK = "ipygpu: unfinished step"
DRAIN_MARK = "ipygpu: waiting for launched work"
