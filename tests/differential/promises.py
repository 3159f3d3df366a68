"""The results of which docs/verification.md promises nothing, since an infinity, a NaN or a zero's sign led to them."""

import re

import numpy as np

from .compare import allowance
from .graph import CALLS, Graph, Op, Tensor

# The names are those of both formats, in capitals and without underscores.
# Whether these pass a NaN on differs between the kernels of one runtime, even between the elements of one tensor.
PICKS = re.compile("MAX|MIN|RELU|CLIP|HARD|TOPK|SIGN$|UNIQUE|BUCKET|SHRINK|FUSED")
# An infinity or a NaN has no integer.
TO_INTEGERS = re.compile("CAST|QUANT|SUPPRESSION|GRIDSAMPLE")
# A rounding rewrite may add terms with a weight of zero to these.
WEIGHTED_SUMS = re.compile("CONV|MATMUL|GEMM|FULLY|EINSUM|ATTENTION|POOL|RESIZE|UPSAMPLE|CUMSUM|FFT|DFT|LSTM|RNN|GRU")
# These tell one zero from the other.
POLES = re.compile("RSQRT|RECIPROCAL|POW|DIV|ATAN2")


def has_near_ties(x: np.ndarray) -> bool:
    """Whether rounding may make two elements equal that are not."""
    return bool((np.diff(np.unique(x[np.isfinite(x)])) < allowance(x)).any())


def is_open(op: Op, call: int, is_exact: bool) -> bool:
    name = op.name.upper().replace("_", "")
    operands = [x.samples[call] for x in op.reads() if x.dtype.kind in "fc"]
    constants = [x.samples[0] for body in op.bodies() for x in body.tensors() if x.dtype.kind == "f" and x.is_constant]
    results = [x.samples[call] for x in op.results]
    if POLES.search(name) and any((x == 0).any() for x in operands):
        return "ATAN2" in name or not np.isfinite(results[0]).all()
    if name == "UNIQUE" and not is_exact and operands and has_near_ties(operands[0]):
        return True
    if all(np.isfinite(x).all() for x in operands + constants):
        return False
    if op.bodies() or (TO_INTEGERS.search(name) and (results[0].dtype.kind in "iu" or "CAST" not in name)):
        return True
    if not is_exact and (WEIGHTED_SUMS.search(name) or name == "POW"):
        return True
    has_nan, has_infinity = (any(test(x).any() for x in operands) for test in (np.isnan, np.isinf))
    if not is_exact and has_infinity and any(np.isnan(x).any() for x in results):
        return True
    return bool(op.options.get("fusedActivationFunction") or (has_nan and PICKS.search(name)))


def open_results(graph: Graph, is_exact: bool) -> set[tuple[Tensor, int]]:
    """Each with the call in which it is open."""
    found: set[tuple[Tensor, int]] = set()
    for call in range(CALLS):
        for op in graph.ops:
            remembers = any(x.is_state for x in op.reads()) and any((x, call - 1) in found for x in op.results)
            if remembers or any((x, call) in found for x in op.reads()) or is_open(op, call, is_exact):
                found.update((result, call) for result in op.results)
    return found


def upsets_xnnpack(graph: Graph) -> bool:
    """It gives a window over an empty batch a shape from memory that it never set, in the original too."""
    return any(op.name.endswith("_2D") and op.results[0].shape[:1] == (0,) for op in graph.ops)
