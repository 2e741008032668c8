"""Writes softmax.o and softmax.h for main.c, which then needs no Python.

python examples/c/export.py
cc -I. examples/c/main.c softmax.o -lm -lpthread -o softmax && ./softmax
"""

import numpy as np

import saturate


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


saturate.export(softmax, "softmax.o", "f32[rows,512]")
