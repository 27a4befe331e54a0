"""Implementations that never overwrite what autograd has saved."""

import sys

from autograd_lab.fixed._chart import Chart
from autograd_lab.fixed._fds import FDS
from autograd_lab.fixed._inside import best_tree, inside, span_marginals
from autograd_lab.fixed._spectral_norm import spectral_norm
from autograd_lab.fixed._tree_lstm import TreeLSTM
from autograd_lab.fixed._tree_lstm.batch import batch_tree_input, unbatch_tree_tensor
from autograd_lab.fixed._tree_lstm.orders import calculate_evaluation_orders
from autograd_lab.fixed._tree_lstm.plan import TreePlan

__all__ = [
    "FDS",
    "Chart",
    "TreeLSTM",
    "TreePlan",
    "batch_tree_input",
    "best_tree",
    "calculate_evaluation_orders",
    "inside",
    "span_marginals",
    "spectral_norm",
    "unbatch_tree_tensor",
]

# Objects that were pickled whole name their modules by these paths.
for _stored, _module in {
    "_chart_pending": "_chart.pending",
    "_fds_moments": "_fds.moments",
    "_tree_plan": "_tree_lstm.plan",
}.items():
    sys.modules[f"{__name__}.{_stored}"] = sys.modules[f"{__name__}.{_module}"]
