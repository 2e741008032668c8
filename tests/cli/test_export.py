import numpy as np

import saturate


def test_export_writes_a_file_that_loads(cli):
    cli('export model.py:step --arg "file=f32[n]" --arg "x=f32[n]" --typical n=9 -o step.satx')
    got = saturate.load_compiled("step.satx")(np.float32([3, 4]), np.float32([1, 2]))
    assert (got["x"].tolist(), got["file"]) == ([2, 2], 3)


def test_export_names_what_it_cannot_do(cli):
    assert "pentium9" in cli("export model.py:softmax --arg f32[4] --cpu pentium9 -o f.o", 1).output
    assert "model.py:" in cli("export model.py:opaque --arg f32[4] -o f.satx", 1).output
