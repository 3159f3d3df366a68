"""How far apart two results are, and how far rounding may take them."""

import numpy as np

Arrays = list[np.ndarray]


def unsaturated(x: np.ndarray) -> np.ndarray:
    """Some kernels give the largest float for infinity, and others of the same runtime do not."""
    return np.where(np.abs(x) > 1e30, np.copysign(np.float32(np.inf), x), x) if x.dtype == np.float32 else x


def distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """The largest difference between two elements. One NaN equals another."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return np.inf
    differs = (expected != actual) & ((expected == expected) | (actual == actual))
    if not differs.any():
        return 0
    wide = np.clongdouble if expected.dtype.kind == "c" else np.longdouble
    gaps = np.abs(expected[differs].astype(wide) - actual[differs])
    return float(np.nan_to_num(gaps.astype(float), nan=np.inf, posinf=np.inf).max(initial=0))


def first_difference(expected: np.ndarray, actual: np.ndarray, allowed: float) -> str:
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return f"{actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}"
    pairs = zip(expected.reshape(-1, 1), actual.reshape(-1, 1), strict=True)
    return next(f"{got[0]!s} for {want[0]!s}" for want, got in pairs if distance(want, got) > allowed)


def allowance(expected: np.ndarray, share: float = 1e-4) -> float:
    """What rounding may change: a share of the peak of floats, and one step of the types that are quantized."""
    if expected.dtype.kind in "fc":
        return share * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return float(expected.dtype in (np.int8, np.uint8, np.int16))


def assert_close(expected: Arrays, actual: Arrays, share: float = 1e-4) -> None:
    for position, (want, got) in enumerate(zip(expected, actual, strict=True)):
        assert distance(want, got) <= allowance(want, share), f"output {position} is\n{got}\nand should be\n{want}"
