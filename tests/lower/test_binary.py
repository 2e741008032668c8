import io
import pickle

import numpy as np

import saturate
from saturate.compiler import compile_program


def test_a_binary_holds_no_op_and_no_code_of_pythons():
    def fn(a, b, v, i):
        return np.sort(a @ b @ v)[i]

    types = "f64[600,600]", "f64[600,600]", "f64[600]", "i64[n]"
    compiled = compile_program(saturate.trace(fn, *types))
    assert "redo" in {op.name for op in compiled.host_ops} and compiled.binary.checks
    modules = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    assert Reader(io.BytesIO(pickle.dumps(compiled.binary))).load() == compiled.binary
    plain = "saturate.lower.binary", "saturate.ir.types", "saturate.ir.expr", "saturate.ir.errors"
    assert [module for module in modules if not module.startswith((*plain, "numpy"))] == []
