"""Where the package's files are. In a checkout, `lower/` and `rewrites/` stand beside `saturate/`.

Adding the checkout to `saturate.__path__` would make `saturate.tests` importable too, so a finder
serves just these two. It comes before an editable install's, which may lead to another checkout.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

PACKAGE = os.path.dirname(os.path.abspath(__file__))
_ROOT = os.path.dirname(PACKAGE)
# The folder of each subpackage that is not inside the package. An installed wheel has none.
BESIDE = {
    f"saturate.{name}": os.path.join(_ROOT, name)
    for name in ("lower", "rewrites")
    if not os.path.exists(os.path.join(PACKAGE, name, "__init__.py"))
}
FOLDERS = (PACKAGE, *BESIDE.values())


class _CheckoutFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_ROOT]) if name in BESIDE else None


if BESIDE:
    sys.meta_path.insert(0, _CheckoutFinder())
