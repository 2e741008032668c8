"""Each op against a float64 formula: whole, decomposed, as text, compiled and differentiated."""

import numpy as np
import pytest
from scipy import special

import saturate
from saturate import ops
from saturate.autodiff.transform import grad
from saturate.compiler import executable
from saturate.ir.builder import as_list, build
from saturate.ir.expr import Symbol
from saturate.ir.types import Type
from saturate.options import Options

rng = np.random.default_rng(0)
X, Y = 3 * rng.normal(size=(2, 4, 6))
IMAGE = rng.normal(2, 3, size=(3, 4, 2, 5))
ROW, SHIFT = rng.normal(size=(2, 6))
GAIN, BIAS, MEAN, VARIANCE = rng.uniform(0.5, 2, size=(4, 4))
P, Q = rng.uniform(0.05, 0.95, size=(2, 4, 6))
IDS = np.array([[0, 3], [2, 2], [1, 0], [3, 1]])
ROWS = np.array([2, 0, 2])


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def channel(v):
    return v[:, None, None]


def tanh_gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def rows(*items):
    return np.array(items)


BY_RUNNING = (IMAGE - channel(MEAN)) / np.sqrt(channel(VARIANCE) + 1e-5)
BCE = -(Q * np.log(P) + (1 - Q) * np.log(1 - P))
ADDED = X.copy()
np.add.at(ADDED, tuple(IDS.T), GAIN)

# Op, arguments, keywords, and the expected result.
CASES = [
    ("add_n", [[X, Y, P]], {}, X + Y + P),
    ("addmm", [GAIN, X, Y.T, 0.5, 2.0], {}, 0.5 * GAIN + 2 * X @ Y.T),
    ("any", [X > 3, 1, True], {}, (X > 3).any(1, keepdims=True)),
    ("batch_norm", [IMAGE, MEAN, VARIANCE, GAIN], {}, BY_RUNNING * channel(GAIN)),
    (
        "batch_norm",
        [IMAGE, MEAN, VARIANCE, None, BIAS, True],
        {},
        standardized(IMAGE, (0, 2, 3)) + channel(BIAS),
    ),
    (
        "batch_norm",
        [IMAGE, None, None],
        {"training": True, "data_format": "NHWC"},
        standardized(IMAGE, (0, 1, 2)),
    ),
    ("bce_loss", [P, Q, ROW], {}, (BCE * ROW).mean()),
    ("bce_loss", [P, Q], {"reduction": "none"}, BCE),
    ("bmm", [IMAGE[0], IMAGE[1].mT], {}, np.einsum("bij,bkj->bik", IMAGE[0], IMAGE[1])),
    ("clip", [X], {"max": 1.0}, np.minimum(X, 1)),
    ("diag", [X, 1], {}, np.diag(X, 1)),
    ("diag", [GAIN, -1, 7.0], {}, np.diag(GAIN - 7, -1) + 7),
    ("dropout", [X, 0.25], {"training": False, "mode": "downscale_in_infer"}, 0.75 * X),
    ("dropout", [X, 1.0], {"seed": 1}, np.zeros_like(X)),
    ("elu", [X, 0.5], {}, np.where(X > 0, X, 0.5 * (np.exp(X) - 1))),
    ("embedding", [IDS, X, -1], {}, X[IDS] * (IDS != 3)[..., None]),
    ("eye", [2, 3], {}, np.eye(2, 3, dtype=np.float32)),
    ("flatten", [IMAGE, 1, 2], {}, IMAGE.reshape(3, 8, 5)),
    ("full_like", [X, 3, "int32"], {}, np.full(X.shape, 3, np.int32)),
    ("gather_nd", [X, IDS], {}, X[IDS[:, 0], IDS[:, 1]]),
    ("gelu", [X], {}, X * special.ndtr(X)),
    ("gelu", [X, True], {}, tanh_gelu(X)),
    (
        "group_norm",
        [IMAGE, 2, 1e-5, GAIN, BIAS],
        {},
        standardized(IMAGE.reshape(3, 2, -1), 2).reshape(IMAGE.shape) * channel(GAIN)
        + channel(BIAS),
    ),
    ("hardsigmoid", [X], {}, np.clip(0.1666667 * X + 0.5, 0, 1)),
    ("hardswish", [X], {}, X * np.clip(X + 3, 0, 6) / 6),
    ("heaviside", [X, ROW], {}, (X > 0) * 1.0),
    ("huber_loss", [X, Y, "sum", 2.0], {}, special.huber(2, X - Y).sum()),
    ("index_sample", [X, IDS], {}, np.take_along_axis(X, IDS, 1)),
    ("index_select", [IMAGE, ROWS, 3], {}, IMAGE[..., ROWS]),
    ("instance_norm", [IMAGE], {"weight": GAIN}, standardized(IMAGE, (2, 3)) * channel(GAIN)),
    ("instance_norm", [IMAGE, MEAN, VARIANCE], {"use_input_stats": False}, BY_RUNNING),
    ("kldiv_loss", [X, P, "batchmean"], {}, (P * (np.log(P) - X)).sum() / 4),
    ("kldiv_loss", [X, np.log(P)], {"log_target": True}, (P * (np.log(P) - X)).mean()),
    ("kthvalue", [X, 2], {}, (np.sort(X)[:, 1], np.argsort(X)[:, 1])),
    ("layer_norm", [X, 6, ROW, SHIFT], {}, standardized(X, 1) * ROW + SHIFT),
    ("layer_norm", [IMAGE, [2, 5]], {}, standardized(IMAGE, (2, 3))),
    ("leaky_relu", [X], {}, np.maximum(X, 0.01 * X)),
    ("lerp", [X, Y, 0.25], {}, 0.75 * X + 0.25 * Y),
    ("log_loss", [P, Q], {}, -Q * np.log(P + 1e-4) - (1 - Q) * np.log(1 - P + 1e-4)),
    ("log_softmax", [X, 0], {}, special.log_softmax(X, 0)),
    ("logcumsumexp", [X, 1], {}, np.log(np.cumsum(np.exp(X), 1))),
    ("logsumexp", [IMAGE, [1, 3]], {}, special.logsumexp(IMAGE, (1, 3))),
    ("masked_select", [X, ROW > 0], {}, X[:, ROW > 0].ravel()),
    ("mean", [X, [1], True], {}, X.sum(1, keepdims=True) / 6),
    ("mean_all", [X], {}, X.sum() / 24),
    ("meshgrid", [GAIN, ROW], {}, np.meshgrid(GAIN, ROW, indexing="ij")),
    ("numel", [X], {}, np.int64(24)),
    ("one_hot", [IDS, 5], {}, np.eye(5, dtype=np.float32)[IDS]),
    *(("p_norm", [X, p, 1], {}, np.linalg.norm(X, p, 1)) for p in (0, 1, 2, 3.5, np.inf, -np.inf)),
    ("reciprocal", [X], {}, 1 / X),
    ("reduce_as", [IMAGE, channel(GAIN)], {}, channel(IMAGE.sum((0, 2, 3)))),
    ("relu", [X], {}, X * (X > 0)),
    ("relu6", [3 * X], {}, np.clip(3 * X, 0, 6)),
    ("rsqrt", [P], {}, P**-0.5),
    ("scale", [X, 2.0, 1.0, False], {}, 2 * X + 2),
    ("scatter", [X, ROWS, Y[:3]], {}, rows(Y[1], X[1], Y[2], X[3])),
    ("scatter", [X, ROWS, Y[:3], False], {}, rows(Y[1], X[1], Y[0] + Y[2], X[3])),
    ("scatter_nd_add", [X, IDS, GAIN], {}, ADDED),
    ("sigmoid", [X], {}, special.expit(X)),
    (
        "sigmoid_cross_entropy_with_logits",
        [X, Q],
        {"pos_weight": ROW},
        -(ROW * Q * special.log_expit(X) + (1 - Q) * special.log_expit(-X)).mean(),
    ),
    ("silu", [X], {}, X / (1 + np.exp(-X))),
    ("softmax", [X], {}, special.softmax(X, -1)),
    ("softsign", [X], {}, X / (1 + abs(X))),
    ("square", [X], {}, X * X),
    ("squared_l2_norm", [X], {}, rows(np.vdot(X, X))),
    ("squeeze", [X[:, None, :, None], [0, 1]], {}, X[..., None]),
    ("stack", [[X, Y], -1], {}, np.dstack([X, Y])),
    ("swiglu", [X], {}, X[:, :3] * special.expit(X[:, :3]) * X[:, 3:]),
    ("swiglu", [X, Y], {}, X * special.expit(X) * Y),
    ("swish", [X], {}, X / (1 + np.exp(-X))),
    ("topk", [X, 2], {}, (-np.sort(-X)[:, :2], np.argsort(-X)[:, :2])),
    ("unbind", [X[:, :1], 1], {}, (X[:, 0],)),
    ("unsqueeze", [X, [0, -1]], {}, X[None, ..., None]),
    ("unstack", [X], {}, tuple(X)),
]
each_case = pytest.mark.parametrize(
    "name, args, options, expected", CASES, ids=[c[0] for c in CASES]
)


def arrays_in(tree):
    if isinstance(tree, list):
        return [array for item in tree for array in arrays_in(item)]
    return [np.ascontiguousarray(tree)] if isinstance(tree, np.ndarray) else []


def as_function(name, args, options):
    """The call as a function of its arrays, and those arrays."""

    def call(*values):
        given = iter(values)

        def filled(tree):
            if isinstance(tree, list):
                return list(map(filled, tree))
            return next(given) if isinstance(tree, np.ndarray) else tree

        return getattr(ops, name)(*filled(args), **{k: filled(v) for k, v in options.items()})

    return call, arrays_in([args, list(options.values())])


def program_of(fn, arrays):
    return build(fn, *(Type(a.dtype, a.shape) for a in arrays))


def agree(actual, expected, tolerance=1e-11):
    for got, want in zip(as_list(actual), as_list(expected), strict=True):
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)


def test_every_exported_op_has_a_case():
    assert {case[0] for case in CASES} == set(ops.nn.__all__)


@each_case
def test_plain_arrays_agree_with_the_formula(name, args, options, expected):
    actual = getattr(ops, name)(*args, **options)
    assert isinstance(actual, tuple) == isinstance(expected, tuple)
    agree(actual, expected)


@each_case
def test_decomposed_and_as_text(name, args, options, expected):
    call, arrays = as_function(name, args, options)
    whole = program_of(call, arrays)
    name = {"masked_select": "pack"}.get(name, name)
    assert name in [op.name for op in whole.ops]
    lowered = saturate.decompose(whole)
    assert lowered.remaining == ()
    assert name not in [op.name for op in lowered.program.ops]
    for program in whole, lowered.program:
        parsed = saturate.parse(str(program))
        assert parsed == program
        agree(parsed.run(*arrays), expected)


@each_case
def test_symbolic_sizes(name, args, options, expected):
    call, arrays = as_function(name, args, options)
    shapes = [
        tuple(n if n == 1 else Symbol(f"n{n}", 1, None, n).expr for n in a.shape) for a in arrays
    ]
    whole = build(call, *map(Type, (a.dtype for a in arrays), shapes))
    for program in whole, saturate.decompose(whole).program:
        agree(saturate.parse(str(program)).run(*arrays), expected)


@each_case
def test_compiled_in_float32(name, args, options, expected):
    call, arrays = as_function(name, args, options)

    def single(x):
        return x.astype(np.float32) if x.dtype == np.float64 else x

    arrays = list(map(single, arrays))
    actual = executable(program_of(call, arrays), Options())(*arrays)
    agree(actual, list(map(single, as_list(expected))), 3e-5)


@each_case
def test_gradient_agrees_with_finite_differences(name, args, options, expected):
    call, arrays = as_function(name, args, options)
    floats = tuple(i for i, a in enumerate(arrays) if a.dtype.kind == "f")
    if not floats or as_list(expected)[0].dtype.kind != "f":
        pytest.skip("nothing to differentiate")
    program = program_of(lambda *xs: np.sin(as_list(call(*xs))[0]).sum(), arrays)
    gradients = as_list(grad(program, floats).run(*arrays))
    for i, gradient in zip(floats, gradients, strict=True):
        step = 1e-7 * np.random.default_rng(i).normal(size=arrays[i].shape)
        up, down = (
            program.run(*arrays[:i], arrays[i] + s, *arrays[i + 1 :]) for s in (step, -step)
        )
        assert np.vdot(gradient, step) * 1e7 == pytest.approx((up - down) * 5e6, 1e-5, 1e-5)
