"""The Tune callbacks that a sweep file names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune

from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.plugins import Plugin, blaming, load_object
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.running.worker import PROGRESS

HOOKS = ("setup", *(name for name in vars(tune.Callback) if name.startswith("on_")))


class Unpickled:
    """Tune writes its searcher and callbacks to a file. Ours lead to the database's password."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


def load_callbacks(spec: SweepSpec, folder: Path) -> list[tuple[Plugin, tune.Callback]]:
    callbacks = []
    for written in spec.callbacks:
        plugin, callback = load_object(written, folder)
        if not isinstance(callback, tune.Callback):
            raise InputError(
                f'callbacks: "{plugin.name}" must be a subclass of ray.tune.Callback, or an instance of one.'
            )
        callbacks.append((plugin, callback))
    return callbacks


class Guarded(Unpickled, tune.Callback):
    """A user's callback. Once it fails it is called no more, and the sweep goes on without it."""

    def __init__(self, plugin: Plugin, callback: tune.Callback, fail: Callable[[str, str], object]) -> None:
        self._plugin, self._fail, self._failed = plugin, fail, False
        for hook in HOOKS:
            setattr(self, hook, self._guard(getattr(callback, hook)))

    def _guard(self, hook: Callable[..., object]) -> Callable[..., None]:
        def call(*arguments: Any, **keywords: Any) -> None:
            if self._failed or PROGRESS in keywords.get("result", ()):
                return
            try:
                with blaming(self._plugin):
                    hook(*arguments, **keywords)
            except (InputError, WorkError) as error:
                self._failed = True
                self._fail("a callback", str(error))

        return call
