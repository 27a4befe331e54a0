"""Where the book is published. Publishing writes the address into its own copy of this file."""

SITE = ""
WHEEL = ""


TITLES = {
    "first-aid": "First aid",
    "saves": "What backward saves",
    "views": "Views and version counters",
    "chart": "The chart",
    "fds": "Feature smoothing",
    "tree-lstm": "The Tree-LSTM",
    "spectral-norm": "Spectral norm",
    "training-loops": "Training loops",
    "silent": "No error, wrong gradient",
    "choosing-a-fix": "Choosing a fix",
    "at-scale": "At scale",
    "errors": "Error index",
}


def page(name: str) -> str:
    """Point to one of the book's chapters."""
    return f"{SITE}chapters/{name}.html" if SITE else f'"{TITLES[name]}" in the book'
