"""The label and the colour of each part of a step."""

PARTS = {
    "device": ("GPU computes", "#2e9e4f"),
    "communication": ("communication", "#d1568f"),
    "transfer": ("copies", "#a463d6"),
    "startup": ("CUDA starts up", "#a9744f"),
    "input": ("waits for input", "#e5484d"),
    "compile": ("compiles", "#d9822b"),
    "host": ("CPU operations", "#3b8bd9"),
    "other": ("Python and other", "#999999"),
}
WAITING = PARTS["device"][1]
