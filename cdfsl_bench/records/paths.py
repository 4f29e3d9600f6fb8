"""Paths as users type them."""

import os
from pathlib import Path


def absolute(path: str, base: Path) -> Path:
    """Links are not followed, so a set or checkpoint keeps the name that the user knows it by."""
    return Path(os.path.abspath(base / os.path.expanduser(path.replace("\\", "/"))))  # noqa: PTH100, PTH111
