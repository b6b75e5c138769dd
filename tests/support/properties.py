"""Settings for property-based tests. Hypothesis's own limits on time fail by chance on a busy machine."""

from hypothesis import HealthCheck, settings

untimed = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
