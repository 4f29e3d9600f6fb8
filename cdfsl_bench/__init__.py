"""Sweeps and benchmarks for cross-domain few-shot learning with Vision Transformers.

The names here are the public API. Each is imported on first use, so reading results needs no torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cdfsl_bench.api.classifier import Classifier
    from cdfsl_bench.api.evaluation import evaluate
    from cdfsl_bench.api.features import extract_features
    from cdfsl_bench.api.labelling import pick
    from cdfsl_bench.api.results import load_results
    from cdfsl_bench.api.sweeps import run_sweep
    from cdfsl_bench.api.trials import load_study, load_trials
    from cdfsl_bench.records.errors import InputError, WorkError

__all__ = [
    "Classifier",
    "InputError",
    "WorkError",
    "evaluate",
    "extract_features",
    "load_results",
    "load_study",
    "load_trials",
    "pick",
    "run_sweep",
]

# A head node's workers and submitted jobs inherit its private HOME, and need the user's caches and credentials.
if _home := os.environ.get("CDFSL_REAL_HOME"):
    os.environ["HOME"] = _home

_MODULES = {
    "Classifier": "api.classifier",
    "InputError": "records.errors",
    "WorkError": "records.errors",
    "evaluate": "api.evaluation",
    "extract_features": "api.features",
    "load_results": "api.results",
    "load_study": "api.trials",
    "load_trials": "api.trials",
    "pick": "api.labelling",
    "run_sweep": "api.sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
