"""Reverse-mode differentiation of programs and functions."""

from saturate.autodiff.custom import custom_vjp
from saturate.autodiff.transform import grad, stop_gradient, value_and_grad, vjp

__all__ = ["custom_vjp", "grad", "stop_gradient", "value_and_grad", "vjp"]
