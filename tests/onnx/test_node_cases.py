"""A seeded slice of the conformance cases that the onnx package installs.

SATURATE_NODE_CASES=all compiles every one of them.
"""

import os
import random

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from saturate.onnx import as_function
from saturate.onnx.tensors import ELEMENT_TYPES
from tests.onnx.models import assert_same, optimized

REAL = {code for dtype, code in ELEMENT_TYPES.items() if dtype.kind != "c"}
RANDOM = "test_bernoulli", "test_random", "test_multinomial"  # they expect one generator's numbers
REFUSED = "test_training_dropout", "test_dequantizepacked", "test_image_decoder"


@pytest.fixture(scope="module")
def cases():
    def wanted(case):
        values = *case.model.graph.input, *case.model.graph.output
        plain = {value.type.tensor_type.elem_type for value in values} <= REAL
        return plain and ("zero_ratio" in case.name or not case.name.startswith(RANDOM + REFUSED))

    with np.errstate(all="ignore"):
        found = sorted(filter(wanted, load_model_tests(kind="node")), key=lambda case: case.name)
    random.Random(0).shuffle(found)
    return found


def arrays(tensors):
    return [
        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for x in tensors
    ]


def failures(cases, load):
    found = {}
    for case in cases:
        try:
            function = load(case.model)
            for inputs, outputs in case.data_sets:
                assert_same(function(*arrays(inputs)), arrays(outputs), case.rtol, case.atol)
        except Exception as error:
            found[case.name] = error
    return found


def test_cases_pass_compiled(cases):
    count = None if os.environ.get("SATURATE_NODE_CASES") == "all" else 40
    assert len(cases) > 1000
    assert failures(cases[:count], optimized) == {}


def test_cases_pass_interpreted(cases):
    assert failures(cases[40:200], as_function) == {}
