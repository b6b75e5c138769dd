"""The one exception that ipygpu raises on purpose."""


class IpygpuError(Exception):
    """ipygpu could not do what was asked. The message is a sentence for the user."""
