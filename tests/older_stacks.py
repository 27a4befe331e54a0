"""The tests that an older torch or Python cannot pass, and why. `conftest.py` skips them."""

import re
import sys

import torch

_HOOKS = "the tracer does not read a save that is under hooks, and gives a note"
_VALUES = "a stale save's values are known only on its first, dense memory"
# A pattern for the test's id, the first version that runs it, and the reason.
_TORCH = [
    (r"step_before_a_pending_backward\[cpu-how2|gets_its_line\[fused", "2.4", "no fused CPU step"),
    (r"same_findings_from_fewer_records\[True", "2.4", "no fused CPU step"),
    (r"test_the_other_optimizers\[Adafactor", "2.5", "no Adafactor"),
    (r"test_saved_tensor_hooks\[(identity|boxed|save_on_cpu)", "2.10", _HOOKS),
    (r"test_the_advice_fits_and_works\[hook\]", "2.10", _HOOKS),
    (r"test_a_checkpoint_that_spoils_its_own_save", "2.10", _HOOKS),
    (r"the_writes_stay\[(hook-|checkpoint-(data|numpy|counted))", "2.10", _HOOKS),
    (r"test_a_write_after_rebinding_is_still_found|test_a_sparse_operand", "2.10", _VALUES),
]
_PYTHON_3_11 = [
    (r"test_carets_sit_under_the_expression_after_wide", "no columns for one target of several"),
    (r"test_warnings_and_tracebacks_name_the_same_lines", "a frame cannot leave its traceback"),
    (r"test_a_safe_path_stays_safe", "no PYTHONSAFEPATH"),
]


def reason_to_skip(test_id):
    for pattern, version, reason in _TORCH:
        if torch.__version__ < version and re.search(pattern, test_id):
            return f"before torch {version}: {reason}"
    for pattern, reason in _PYTHON_3_11:
        if sys.version_info < (3, 11) and re.search(pattern, test_id):
            return f"before Python 3.11: {reason}"
    return None
