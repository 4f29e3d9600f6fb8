"""The sweep files that come with the package, and the exported results of some, by name."""

from importlib import resources
from pathlib import Path


def shipped_sweeps() -> dict[str, Path]:
    return _shipped("*.yaml")


def shipped_exports() -> dict[str, Path]:
    return _shipped("*.zip")


def _shipped(pattern: str) -> dict[str, Path]:
    files = Path(str(resources.files("cdfsl_bench.sweeps"))).glob(pattern)
    return {path.stem: path for path in sorted(files)}
