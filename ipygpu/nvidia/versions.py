"""Which drivers and GPUs each CUDA release supports. docs/support.md lists the sources."""

# NVIDIA, "CUDA Compatibility": a driver runs every minor release of its CUDA major, and all older ones.
MINIMUM_DRIVER = {11: 450, 12: 525, 13: 580}

# The compute capabilities that each CUDA major can still compile for start here.
OLDEST_CAPABILITY = {11: 35, 12: 50, 13: 75}
