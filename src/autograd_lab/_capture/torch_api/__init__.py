"""Torch's private names, and the differences between its versions. It knows nothing of traces."""

import torch

# Before any other import can fail on a name that such a torch lacks.
if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 3):
    raise ImportError(f"autograd_lab needs torch 2.3 or later, and this is {torch.__version__}")
