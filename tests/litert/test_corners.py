"""A short run of what `sweep.py` does at length."""

import pytest

from ..differential.corners import assert_means_the_same
from .corners import TFLITE_CORNERS


@pytest.mark.parametrize("family", TFLITE_CORNERS.families, ids=lambda family: family.__name__)
def test_an_op_means_what_the_runtime_computes(desk, family):
    assert_means_the_same(desk, TFLITE_CORNERS, family, count=40)
