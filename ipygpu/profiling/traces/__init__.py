"""Reading a capture's file into one model, with no framework installed."""
