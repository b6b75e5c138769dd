"""Captures: a recorder writes one, a reader turns it into a trace, and the analysis says why it is slow."""

DEFAULT_STEPS = 20
DEFAULT_SECONDS = 5.0
