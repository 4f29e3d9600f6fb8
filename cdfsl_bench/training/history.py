"""A training's figures by epoch. They lie beside its weights, so that a killed driver loses none."""

import json
from collections.abc import Sequence

from cdfsl_bench.cache import Workdir
from cdfsl_bench.records.result import Epoch

KIND = "curves"


def read_history(workdir: Workdir, weights_key: str) -> list[Epoch]:
    """Accuracies are by the key of the episodes that gave them, since another sweep may read them."""
    path = workdir.checkpoints.find(KIND, f"{weights_key}.json")
    return [Epoch.model_validate(each) for each in json.loads(path.read_bytes())] if path else []


def write_history(workdir: Workdir, weights_key: str, history: Sequence[Epoch]) -> None:
    content = json.dumps([each.model_dump() for each in history])
    workdir.checkpoints.put_bytes(KIND, f"{weights_key}.json", content.encode())
