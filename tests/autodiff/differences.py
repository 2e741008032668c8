"""Checks gradients against central differences of the function as NumPy runs it."""

import numpy as np

import saturate

STEP = 1e-6


def sample(rng, shape, dtype=float):
    """Entries in 0.2 to 1.8 by size and well apart, so that no kink is within a step."""
    count = int(np.prod(shape))
    sizes = 0.2 + 1.6 * (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)
    x = (sizes * rng.choice([-1, 1], count)).reshape(shape)
    return x + 1j * sample(rng, shape) if dtype is complex else x


def scalarized(fn, args, rng):
    """A real scalar function that weighs each element of each result of `fn`."""

    def results(*xs):
        found = fn(*xs)
        return found if isinstance(found, tuple | list) else [found]

    shown = results(*(np.copy(x) for x in args))
    weights = [sample(rng, np.shape(y), complex if np.iscomplexobj(y) else float) for y in shown]

    def loss(*xs):
        return sum([np.sum(np.real(y * w)) for y, w in zip(results(*xs), weights, strict=True)])

    return loss


def assert_agrees(loss, args, gradients, rng):
    for i, (x, gradient) in enumerate(zip(args, gradients, strict=True)):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        for _ in range(2):
            direction = sample(rng, x.shape, complex if np.iscomplexobj(x) else float)
            up, down = (
                loss(
                    *(
                        np.array(a + (j == i) * step * direction if j == i else a)
                        for j, a in enumerate(args)
                    )
                )
                for step in (STEP, -STEP)
            )
            terms = np.real(gradient * np.conj(direction))
            tolerance = 1e-6 * (1 + np.abs(terms).sum()) + 1e-8 * abs(up)
            assert abs(terms.sum() - (up - down) / (2 * STEP)) <= tolerance, f"argument {i}"


def assert_tangent_agrees(loss, args, rng):
    ways = [sample(rng, x.shape, complex if np.iscomplexobj(x) else float) for x in args]
    up, down = (
        loss(*(np.array(x + step * way) for x, way in zip(args, ways, strict=True)))
        for step in (STEP, -STEP)
    )
    _, slope = saturate.jvp(loss, args, ways)
    assert abs(slope - (up - down) / (2 * STEP)) <= 1e-6 * (1 + abs(slope)) + 1e-8 * abs(up)


def check_gradient(fn, *args, seed=0, order=1, run=None):
    """`run` may compile the gradient; with `order`, its own gradients are checked too.

    Unless it is compiled, forward mode is checked as well.
    """
    rng = np.random.default_rng(seed)
    loss = scalarized(fn, args, rng)
    gradient = saturate.grad(loss, tuple(range(len(args))))
    assert_agrees(loss, args, (run(gradient) if run else gradient)(*args), rng)
    if run is None:
        assert_tangent_agrees(loss, args, rng)
    if order > 1:
        check_gradient(gradient, *args, seed=seed, order=order - 1, run=run)
