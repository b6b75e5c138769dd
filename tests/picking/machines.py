"""What the tests of picking share. Each lab has its own TMPDIR, and so its own claims."""

# GPU 2 is free, GPU 1 has a small job, and GPU 0 is nearly full.
THREE = "count=3;gpu0.used_mib=16000;gpu0.util=99;gpu1.used_mib=4000;gpu1.procs=4194001:4000;gpu1.util=30"


def uuid(gpu):
    """The stand-in's UUID for the GPU that has this index in NVML."""
    return f"GPU-a{gpu:x}000000-0000-4000-8000-000000000000"


def claim_files(lab):
    return sorted(lab.temporary.glob("ipygpu-claim*"))


def flat(text):
    return " ".join(text.split())
