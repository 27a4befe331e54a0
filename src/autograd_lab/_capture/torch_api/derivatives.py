"""What backward reads a saved tensor for. PyTorch checks some saves that it never reads."""

from autograd_lab._capture.torch_api.nodes import Node, name_of

# node -> saved slot -> the one input whose gradient reads it
_READ_FOR = {
    "MulBackward0": {"self": 1, "other": 0},
    "MmBackward0": {"self": 1, "mat2": 0},
    "BmmBackward0": {"self": 1, "mat2": 0},
    "MvBackward0": {"self": 1, "vec": 0},
    "DotBackward0": {"self": 1, "tensor": 0},
    "AddmmBackward0": {"mat1": 2, "mat2": 1},
    "AddmvBackward0": {"mat": 2, "vec": 1},
    "BaddbmmBackward0": {"batch1": 2, "batch2": 1},
    "AddcmulBackward0": {"tensor1": 2, "tensor2": 1},
    "DivBackward0": {"self": 1},
    "ConvolutionBackward0": {"input": 1, "weight": 0},
    "NativeLayerNormBackward0": {"weight": 0},
    "NativeGroupNormBackward0": {"weight": 0},
    "NativeBatchNormBackward0": {"weight": 0},
    "CudnnBatchNormBackward0": {"weight": 0},
    "MiopenBatchNormBackward0": {"weight": 0},
    "CudnnConvolutionBackward0": {"self": 1, "weight": 0},
    "LinearBackward0": {"input": 1, "weight": 0},
}
_SHAPE_ONLY = {
    ("GatherBackward0", "self"),
    ("TakeBackward0", "self"),
    ("MaskedSelectBackward0", "self"),
    ("NllLossBackward0", "self"),
    ("NllLoss2DBackward0", "self"),
    ("AvgPool2DBackward0", "self"),
    ("AvgPool3DBackward0", "self"),
    ("AdaptiveAvgPool2DBackward0", "self"),
    ("AdaptiveAvgPool3DBackward0", "self"),
    ("AdaptiveMaxPool2DBackward0", "self"),
    ("AdaptiveMaxPool3DBackward0", "self"),
    ("MaxPool2DWithIndicesBackward0", "self"),
    ("MaxPool3DWithIndicesBackward0", "self"),
    ("ReflectionPad1DBackward0", "self"),
    ("ReflectionPad2DBackward0", "self"),
    ("ReplicationPad1DBackward0", "self"),
    ("ReplicationPad2DBackward0", "self"),
    ("NativeLayerNormBackward0", "bias"),
    ("CudnnRnnBackward0", "dropout_state"),
}
# These can hand the very tensor that they receive to more than one input.
PASSES_GRADIENT_ON = frozenset(["AddBackward0", "ForeachAddBackward0List"])
_PURPOSES = {
    ("linear", "input"): "the weight",
    ("linear", "weight"): "the input",
    ("conv", "input"): "the weight",
    ("conv", "weight"): "the input",
}


def is_never_read(node: Node, slot: str) -> bool:
    name = name_of(node)
    if slot in ("running_mean", "running_var"):
        return getattr(node, "_saved_training", "WithUpdate" in name)
    return (name, slot) in _SHAPE_ONLY or (slot == "self" and name.startswith("Upsample"))


def is_unused(node: Node, slot: str, wanted: set[Node]) -> bool:
    """Say whether no wanted gradient depends on the values in this slot."""
    if is_never_read(node, slot):
        return True
    position = _READ_FOR.get(name_of(node), {}).get(slot)
    return position is not None and node.next_functions[position][0] not in wanted


def purpose(operation: str, role: str) -> str:
    return _PURPOSES.get(("conv" if operation.startswith("conv") else operation, role), "")
