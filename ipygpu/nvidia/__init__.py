"""NVIDIA's driver and libraries: asking them, and the tables of their names and versions."""
