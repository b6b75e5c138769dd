"""Running a framework's own profiler around a cell or a `with` block."""
