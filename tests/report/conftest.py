import numpy as np
import pytest

import saturate


def _layers(x, *weights):
    for w in weights:
        h = np.tanh(x @ w)
        centred = h - h.mean(-1, keepdims=True)
        x = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return x


@pytest.fixture(scope="session")
def large_report():
    """Of a model with over 1,000 ops, in which no two layers are alike."""
    weights = [f"f32[{64 + k},{65 + k}]" for k in range(70)]
    report = saturate.optimize(_layers, budget=0).explain("f32[256,64]", *weights)
    assert len(saturate.decompose(report.program).program.ops) > 1000
    return report
