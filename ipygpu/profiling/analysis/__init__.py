"""Where the time in a trace went, in numbers."""
