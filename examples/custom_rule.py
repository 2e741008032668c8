"""Teach the optimizer an identity: the last of the sorted values is the largest."""

import timeit

import numpy as np

import saturate
from saturate.rewrites.patterns import Matrix
from saturate.rewrites.rule import require


# Not "exact": of -0.0 and 0.0, sorting and `max` may pick different ones.
@saturate.rule("rounds", lambda x: np.sort(x)[:, -1])
def last_of_sorted(x: Matrix):
    """sort(x)[:, -1] = x.max(1)"""
    require(x.dtype.kind in "iuf")
    return x.max(1)


def peak_to_mean(signals):
    power = signals * signals
    return np.sort(power)[:, -1] / power.mean(1)


if __name__ == "__main__":
    print(f"{last_of_sorted.name} holds on {saturate.check_rule(last_of_sorted)} instances")

    signals = np.random.default_rng(0).standard_normal((512, 4096), dtype=np.float32)
    for rules in [], [last_of_sorted]:
        fast = saturate.optimize(peak_to_mean, rules=rules)
        np.testing.assert_allclose(fast(signals), peak_to_mean(signals), rtol=1e-5)
        seconds = min(timeit.repeat(lambda fast=fast: fast(signals), number=1, repeat=5))
        print(f"{'with' if rules else 'without'} the rule: {seconds * 1e3:.2f} ms")

    report = fast.explain(signals)
    assert last_of_sorted.name in report.to_dict()["rules"]
    print(report)
