"""What the tracer cannot work without."""

from operator import attrgetter

import torch

# From torch 2.10, a save can be read at any time, with no version check and no hook.
SHOWS_SAVES = torch.__version__ >= "2.10" or hasattr(torch._C._autograd.SavedTensor, "data")

_TO_READ_SAVES = (
    "_C._autograd._top_saved_tensors_default_hooks",
    "_C._autograd.SavedTensor.data",
    "_C._autograd.SavedTensor.unpack_hook",
)
_TO_READ_OLDER_SAVES = (
    "_C._autograd._saved_tensors_hooks_disable",
    "_C._autograd._unsafe_set_version_counter",
)
_NEEDED = (
    "autograd._engine_run_backward",
    "nn.Module._call_impl",
    "overrides._get_current_function_mode_stack",
    "overrides._push_mode",
    "overrides._pop_mode",
    "_C._autograd._get_sequence_nr",
    *(_TO_READ_SAVES if SHOWS_SAVES else _TO_READ_OLDER_SAVES),
)


def missing_names() -> list[str]:
    missing = []
    for path in _NEEDED:
        try:
            attrgetter(path)(torch)
        except AttributeError:
            missing.append(f"torch.{path}")
    return missing
