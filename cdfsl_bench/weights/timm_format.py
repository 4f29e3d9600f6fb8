"""A model as timm saves it for the hub: its architecture's name and settings in `config.json`."""

from typing import Any, get_args

import numpy as np
import timm

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.checkpoint import Architecture, Argument

# These concern the classifier or the training, or show in the tensors.
_WITHOUT_EFFECT = ("num_classes", "in_chans", "global_pool", "dynamic_img_size", "weight_init")


def read_architecture(model: str, config: dict[str, Any]) -> Architecture:
    saved, arguments = config.get("pretrained_cfg") or config, config.get("model_args") or {}
    tagged = f"{config['architecture']}.{saved.get('tag')}"
    architecture = Architecture.from_timm(
        tagged if tagged in timm.list_pretrained() else str(config["architecture"])
    )
    arguments = {
        name: each for name, each in arguments.items() if name not in _WITHOUT_EFFECT and "drop" not in name
    }
    if "img_size" in arguments or ("img_size" in architecture.arguments and "input_size" in saved):
        arguments["img_size"] = int(np.ravel(arguments.get("img_size") or saved["input_size"])[-1])
    pooling, usual = config.get("global_pool"), _pooling_of(architecture.outline)
    unknown = [name for name in arguments if name not in get_args(Argument)]
    if (
        pooling
        and usual
        and pooling != usual
        and not (architecture.controllable and pooling in ("avg", "token"))
    ):
        unknown.append("global_pool")
    if unknown:
        raise InputError(f'the configuration of "{model}" has a setting that we do not apply ({unknown[0]}).')
    statistics = {name: np.broadcast_to(saved[name], 3).tolist() for name in ("mean", "std") if name in saved}
    if architecture.controllable and pooling:
        architecture = architecture.replace(pooling="mean" if pooling == "avg" else "cls")
    return architecture.replace(arguments=architecture.arguments | arguments, **statistics)


def _pooling_of(net: Any) -> str | None:
    pooling = getattr(net, "global_pool", None)
    return pooling if isinstance(pooling, str) else getattr(pooling, "pool_type", None)
