"""Live readings: one sampler and its history, for the sidebar and for the panel."""

DEFAULT_QUIET_AFTER = 180.0
