"""Tensors kept between trials, within a memory budget."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

from torch import Tensor


class Activations:
    """Drops the least recently used tensor when the budget is full."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self._tensors: OrderedDict[Hashable, Tensor] = OrderedDict()

    @property
    def used_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors.values())

    def get(self, key: Hashable) -> Tensor | None:
        if key in self._tensors:
            self._tensors.move_to_end(key)
        return self._tensors.get(key)

    def put(self, key: Hashable, tensor: Tensor) -> None:
        self._tensors[key] = tensor

    def make_room(self, size: int, spare: Iterable[Hashable]) -> bool:
        """Free `size` bytes without dropping `spare`, if that can be done."""
        spared = set(spare) & self._tensors.keys()
        if size + sum(self._tensors[key].nbytes for key in spared) > self.budget_bytes:
            return False
        excess = self.used_bytes + size - self.budget_bytes
        for key in [key for key in self._tensors if key not in spared]:
            if excess <= 0:
                break
            excess -= self._tensors.pop(key).nbytes
        return True

    def clear(self) -> None:
        self._tensors.clear()
