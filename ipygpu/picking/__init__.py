"""`%gpupick`: choosing the freest GPUs of a shared machine."""
