"""Why a Python process can or can't use the GPU: gather facts, judge them, report, repair."""

# Here, and not with the frameworks' files, so that `%load_ext` need not import those.
FRAMEWORK_NAMES = ("tensorflow", "torch", "jax")
DEFAULT_TIMEOUT = 30.0
