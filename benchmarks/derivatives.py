"""`jvp`, `jacobian` and `hessian` beside JAX's, and the gradient of a loop with guarded stores.

    python benchmarks/derivatives.py [--loops | NAME ...]

The loops' memory is read from /proc, so that needs Linux.
JAX (pip install jax) runs under `jit` in float64, on arrays that are already its own, and gets the
faster of `jacfwd` and `jacrev`. Results are compared before they are timed.
"""

import multiprocessing
import sys
import timeit

import numpy as np

import saturate

rng = np.random.default_rng(0)


def repeat(step, state, count):
    for _ in range(count):
        state = step(state)
    return state


def programs(xp, repeat):
    """By name: the transformation, the function and its arguments, of which the first moves."""

    def peaks(p, t, y):
        height, centre, width = p.reshape(3, -1)
        return xp.sum(height * xp.exp(-(((t[:, None] - centre) / width) ** 2)), axis=1) - y

    def brusselator(y):
        u, v = y.reshape(2, -1)
        du, dv = (xp.roll(z, 1) - 2 * z + xp.roll(z, -1) for z in (u, v))
        return xp.concatenate([1 + u * u * v - 4 * u + 50 * du, 3 * u - u * u * v + 50 * dv])

    def pendulums(y):
        def step(y):
            angle, speed = y
            speed = speed + 0.01 * (xp.roll(angle, 1) - angle - xp.sin(angle))
            return angle + 0.01 * speed, speed

        return xp.concatenate(repeat(step, (y[:8], y[8:]), 1000))

    def logistic(w, x, y):
        return xp.mean(xp.log1p(xp.exp(-y * (x @ w))))

    def cluster(r):
        squares = xp.sum((r[:, None] - r[None]) ** 2, axis=-1) + xp.eye(len(r))
        return xp.sum(squares**-6 - squares**-3)

    def network(x, up, down):
        return xp.tanh(xp.tanh(x @ up) @ down)

    def heat(u):
        return repeat(lambda u: u + 0.1 * u * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1)), u, 100)

    normal, line = rng.standard_normal, np.linspace(0, 1, 10_000)
    lattice = np.indices((4, 4, 2)).reshape(3, -1).T + 0.05 * normal((32, 3))
    weights = normal((256, 256)) / 16, normal((256, 10)) / 16
    return {
        "curve_fit": ("jacobian", peaks, (1 + rng.random(12), line, line)),
        "brusselator": ("jacobian", brusselator, (rng.random(400),)),
        "pendulums": ("jacobian", pendulums, (normal(16),)),
        "saliency": ("jacobian", network, (normal(256), *weights)),
        "logistic": ("hessian", logistic, (normal(50), normal((2000, 50)), np.sign(normal(2000)))),
        "cluster": ("hessian", cluster, (lattice.copy(),)),
        "network": ("jvp", network, (normal((256, 256)), *weights)),
        "heat": ("jvp", heat, (rng.random(10_000),)),
    }


def transformed(library, kind, fn):
    if kind != "jvp":
        return getattr(library, kind)(fn)
    return lambda x, *rest: library.jvp(lambda x: fn(x, *rest), (x,), (x,))[1]


def seconds(call):
    call()
    number = max(int(0.02 / timeit.timeit(call, number=1)), 1)
    return min(timeit.repeat(call, number=number, repeat=7)) / number


def beside_jax(names):
    import jax

    jax.config.update("jax_enable_x64", True)
    theirs = programs(jax.numpy, lambda f, x, n: jax.lax.fori_loop(0, n, lambda _, x: f(x), x))
    print(f"{'':24}{'saturate, us':>14}{'JAX, us':>12}{'ratio':>8}")
    for name, (kind, fn, args) in programs(np, repeat).items():
        if names and name not in names:
            continue
        fast, own = saturate.optimize(transformed(saturate, kind, fn), fallback=False), []
        for way in ("jacfwd", "jacrev") if kind == "jacobian" else (kind,):
            if way == "jacrev" and np.size(fn(*args)) > 10 * args[0].size:
                continue  # it would take seconds and gigabytes
            other = jax.jit(transformed(jax, way, theirs[name][1]))
            placed = [jax.numpy.asarray(x) for x in args]
            wanted = np.asarray(other(*placed))
            np.testing.assert_allclose(fast(*args), wanted, atol=1e-10 * np.abs(wanted).max())
            own.append(seconds(lambda f=other, xs=placed: f(*xs).block_until_ready()))
        ours = seconds(lambda f=fast, xs=args: f(*xs))
        row = f"{1e6 * ours:14.1f}{1e6 * min(own):12.1f}{min(own) / ours:8.2f}"
        print(f"{kind:10}{name:14}{row}", flush=True)


def limiter(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        if y[i - 1].sum() < 0.9 * y[0].size:
            y[i] = 0.5 * y[i - 1] * y[i - 1] + 0.5 * x[i]
    return np.sum(y * y)


def megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def peak_of_gradient(shape):
    x, gradient = rng.random(shape), saturate.optimize(saturate.grad(limiter), fallback=False)
    before = megabytes("VmRSS")
    gradient(x)
    return megabytes("VmHWM") - before


def guarded_loops():
    """Memory is the rise of the peak resident set in a new process that finds the code cached."""
    print(f"{'shape':>16}{'input, MB':>11}{'forward, ms':>13}{'gradient, ms':>14}{'its MB':>8}")
    for shape in (300_000,), (3_000_000,), (4000, 100), (40_000, 100):
        x = rng.random(shape)
        fast = (saturate.optimize(fn, fallback=False) for fn in (limiter, saturate.grad(limiter)))
        times = [1e3 * seconds(lambda f=f, x=x: f(x)) for f in fast]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            used = pool.apply(peak_of_gradient, [shape])
        print(f"{shape!s:>16}{x.nbytes / 2**20:11.1f}{times[0]:13.2f}{times[1]:14.2f}{used:8.0f}")


if __name__ == "__main__":
    guarded_loops() if "--loops" in sys.argv else beside_jax(sys.argv[1:])
