"""Differentiation of programs and functions, in reverse and in forward mode."""

from saturate.autodiff.custom import custom_vjp
from saturate.autodiff.directions import hessian, jacobian, jvp
from saturate.autodiff.transform import grad, stop_gradient, value_and_grad, vjp

__all__ = [
    "custom_vjp",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]
