"""What `--run` does with each library. These run in the target's interpreter: they are for Python 3.8, with no ipygpu.

Each defines `run`, which does one small piece of work, raises if that fails, and says whether it was done on a GPU.
"""
