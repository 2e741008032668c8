"""Give scipy.optimize.minimize a compiled gradient and compiled Hessian-vector products."""

import numpy as np
from scipy.optimize import minimize

import saturate


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def slope_along(x, direction):
    return saturate.grad(rosenbrock)(x) @ direction


if __name__ == "__main__":
    objective = saturate.optimize(saturate.value_and_grad(rosenbrock), fallback=False)
    hessian_times = saturate.optimize(saturate.grad(slope_along), fallback=False)
    for method, options in ("L-BFGS-B", {}), ("trust-ncg", {"hessp": hessian_times}):
        found = minimize(objective, np.zeros(50), jac=True, method=method, **options)
        print(f"{method}: {found.nit} iterations, largest error {np.abs(found.x - 1).max():.1e}")
