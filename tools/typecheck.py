"""Runs mypy on the package: `python tools/typecheck.py`.

mypy's command line names a module after its path, so it would not take `lower/` for
`saturate.lower`. This gives it each file with its name.
"""

import os
import sys
from pathlib import Path

from mypy import build
from mypy.errors import CompileError
from mypy.main import process_options

os.chdir(Path(__file__).parent.parent)
sources, options = process_options(sys.argv[1:])
for path in sorted([*Path("lower").rglob("*.py"), *Path("rewrites").rglob("*.py")]):
    module = ".".join(["saturate", *path.with_suffix("").parts]).removesuffix(".__init__")
    sources.append(build.BuildSource(str(path), module))
try:
    messages = build.build(sources, options).errors
except CompileError as error:
    messages = error.messages
errors = sum(": error:" in message for message in messages)
print(*messages, f"{errors} errors in {len(sources)} files", sep="\n")
sys.exit(errors > 0)
