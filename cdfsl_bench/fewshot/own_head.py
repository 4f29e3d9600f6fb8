"""A user's head, held to what it declares."""

import torch
from torch import Tensor

from cdfsl_bench.encoder.hardware import seeded
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.plugins import Plugin, blaming, load_plugin

# A change in the logits below this share of their range is rounding.
ROUNDING = 1e-4
# A head that never repeats itself is blamed only for a change this many times its own noise.
NOISE_MARGIN = 3
# Every trial pays for the check, so it takes few episodes.
CHECKED_EPISODES = 4


class OwnHead:
    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        with seeded(0, torch.device("cpu")):
            self._head = load_plugin(plugin)
        self._calls = 0
        self._checked_shapes: set[torch.Size] = set()

    def __call__(self, support: Tensor, query: Tensor) -> Tensor:
        self._calls += 1
        if not self.plugin.transductive and support.shape[1:] not in self._checked_shapes:
            self._check_inductive(support[:CHECKED_EPISODES], query[:CHECKED_EPISODES])
            self._checked_shapes.add(support.shape[1:])
        return self._logits(support, query)

    def _logits(self, support: Tensor, query: Tensor) -> Tensor:
        expected = (*query.shape[:2], support.shape[1])
        with blaming(self.plugin), seeded(self._calls, query.device):
            return check_logits(self._head(support, query), expected, f'"{self.plugin.name}"')

    def _check_inductive(self, support: Tensor, query: Tensor) -> None:
        """Replace half of the queries by the first class's supports: the others' logits must stay."""
        count, queries, _ = query.shape
        kept = torch.rand(count, queries, generator=torch.Generator().manual_seed(0)) < 0.5
        kept[0, 0] = True
        kept = kept.to(query.device)
        stand_ins = support[:, 0, torch.arange(queries, device=query.device) % support.shape[2]]
        before = _finite(self._logits(support.clone(), query.clone())[kept])
        after = self._logits(support.clone(), torch.where(kept[..., None], query, stand_ins))
        change = (_finite(after[kept]) - before).abs().mean()
        if change <= ROUNDING * (before.amax(dim=1) - before.amin(dim=1)).mean():
            return
        noise = (_finite(self._logits(support.clone(), query.clone())[kept]) - before).abs().mean()
        if change > NOISE_MARGIN * noise:
            raise WorkError(
                f'"{self.plugin.name}" labels a query with the help of the other queries, so it cannot be ranked '
                "with inductive heads. Set `transductive = True` on its class or function."
            )


def check_logits(logits: object, expected: tuple[int, ...], name: str) -> Tensor:
    if not isinstance(logits, Tensor) or logits.shape != expected:
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise WorkError(f"{name} must return (episodes, queries, ways) = {expected} logits, not {got}.")
    if logits.isnan().any():
        raise WorkError(f"{name} gave logits that are NaN.")
    return logits


def _finite(logits: Tensor) -> Tensor:
    return logits.detach().float().nan_to_num(posinf=0, neginf=0)
