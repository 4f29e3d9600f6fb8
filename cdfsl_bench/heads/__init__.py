"""The built-in heads. Each is the `HEAD` of one file here, and a new file is a new head.

Results are read without PyTorch, and need these records, so the files take `torch` from `head.py`.
"""

import pkgutil
from importlib import import_module

from cdfsl_bench.heads.head import Head

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
HEADS: dict[str, Head] = {each.HEAD.name: each.HEAD for each in _MODULES if "HEAD" in vars(each)}
