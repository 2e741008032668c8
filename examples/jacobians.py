"""Give SciPy's least_squares and a stiff solve_ivp their Jacobians."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import saturate


def residuals(p, t, y):
    amplitude, decay, frequency = p
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t) - y


def robertson(t, y):
    """Three reactions whose rates span nine orders of magnitude."""
    slow, medium, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return np.array([medium - slow, slow - medium - fast, fast])


if __name__ == "__main__":
    t = np.linspace(0, 4, 500)
    y = residuals([2.0, 0.5, 3.0], t, 0) + np.random.default_rng(0).normal(0, 0.01, t.size)
    slopes = saturate.optimize(saturate.jacobian(residuals), fallback=False)
    fit = least_squares(residuals, [1.0, 1.0, 2.5], slopes, args=(t, y))
    print(f"least_squares: {fit.x.round(2)} after {fit.njev} Jacobians")

    slopes = saturate.optimize(saturate.jacobian(robertson, argnums=1), fallback=False)
    path = solve_ivp(robertson, (0, 1e5), [1.0, 0, 0], "BDF", jac=slopes, rtol=1e-6, atol=1e-10)
    print(f"solve_ivp: {path.y[:, -1].round(4)} after {path.njev} Jacobians")
