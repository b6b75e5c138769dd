"""The operating system: child processes, threads, files and ELF objects."""
