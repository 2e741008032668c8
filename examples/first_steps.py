"""Optimize a NumPy function, check its result, and ask what was done to it."""

import numpy as np

import saturate


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def project(a, b, v):
    return a @ b @ v


if __name__ == "__main__":
    rng = np.random.default_rng(0)

    # Five passes over memory become one kernel. The first call compiles it.
    x = rng.standard_normal((4096, 512), dtype=np.float32)
    fast = saturate.optimize(softmax)
    np.testing.assert_allclose(fast(x), softmax(x), rtol=1e-5)
    print(fast.explain(x).measure(), end="\n\n")

    # Algebra finds the cheaper order of a product. A report needs no data, only types.
    report = saturate.optimize(project).explain("f64[1000,1000]", "f64[1000,1000]", "f64[1000]")
    print(report, end="\n\n")

    # A kernel's log builds it one instruction at a time.
    report = fast.explain(x)
    for pattern in report.logs[0][:-4].replay():
        print(pattern.text(report.names))
