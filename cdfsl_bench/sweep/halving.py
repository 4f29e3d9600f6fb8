"""`scheduler: asha`: Tune's asynchronous successive halving (Li et al., 2020), once for each study."""

from collections import defaultdict
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from cdfsl_bench.records.result import Epoch

# A training goes on where it is in the best third. It is judged after a ninth of the epochs, and after a third.
REDUCTION = 3


class Halving:
    """It knows a training by its weights' key, so that a retried job and a stored curve count as the same one."""

    def __init__(self, most_epochs: int) -> None:
        first = max(1, round(most_epochs / REDUCTION**2))
        self._schedulers: dict[str, ASHAScheduler] = defaultdict(
            lambda: ASHAScheduler("epoch", "accuracy", "max", most_epochs, first, REDUCTION)
        )

    def keeps(self, study: str, weights_key: str, length: int, epochs: Sequence[Epoch]) -> bool:
        """Whether a training of this many epochs in all is still worth it to the study, after these."""
        scheduler = self._schedulers[study]
        trial: Any = SimpleNamespace(trial_id=weights_key)
        no_controller: Any = None
        scheduler.on_trial_add(no_controller, trial)
        decisions = [
            scheduler.on_trial_result(
                no_controller, trial, {"epoch": each.epoch, "accuracy": each.accuracy[study]}
            )
            for each in epochs
            if each.epoch < length and study in each.accuracy
        ]
        return scheduler.STOP not in decisions
