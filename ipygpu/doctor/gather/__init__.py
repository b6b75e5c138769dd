"""Gathering: all of the check's input and output, ending in frozen facts."""
