"""A LoRA as PEFT saves it, whole or as its adapter, merged into the weights that it was trained on."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.text import some
from cdfsl_bench.weights.checkpoint import Weights
from cdfsl_bench.weights.hub import ADAPTER_CONFIG
from cdfsl_bench.weights.transformers_format import RENAMES, read_json, renamed
from cdfsl_bench.weights.unused import is_harmless, refuse_settings, refuse_tensors

_FACTOR = re.compile(r"(?P<layer>.+)\.lora_(?P<factor>[AB])(?P<adapter>\.[^.]+)??(\.weight)?")
_KNOWN_SETTINGS = re.compile(
    r"r|lora_alpha|use_rslora|(alpha|rank)_pattern|lora_dropout|peft_type|peft_version|task_type|inference_mode|revision"
    r"|base_model_name_or_path|auto_mapping|(target|exclude)_modules|modules_to_save|layers_.*|bias|init_lora_weights"
    r"|megatron_core|qalora_group_size"
)
_TEXT_TOWER = re.compile(r"(^|\.)text(_\w+)?\.|^(base_model\.model\.)?transformer\.resblocks\.")
MERGE_IT = "Merge it with PEFT's model.merge_and_unload(), and save that model's weights."


@dataclass(frozen=True)
class Lora:
    # By the name of the weight that each is added to.
    updates: dict[str, Tensor]
    # Every other tensor, under the name that it has without PEFT's wrappers.
    rest: dict[str, Tensor]
    # Whether those include the network, or only what was trained beside the updates.
    is_whole: bool
    base_model: str | None


def find_lora(tensors: Mapping[str, Tensor], path: Path) -> Lora | None:
    factors = {name: found for name in tensors if (found := _FACTOR.fullmatch(name))}
    if not factors:
        return None
    config = _read_config(path)
    if len({found["adapter"] for found in factors.values()} - {".weight"}) > 1:
        raise InputError(f"{path} holds several LoRA adapters. {MERGE_IT}")
    by_layer = {(found["layer"], found["factor"]): tensors[name].float() for name, found in factors.items()}
    updates = {}
    for layer in dict.fromkeys(layer for layer, _ in by_layer):
        down, up = by_layer.get((layer, "A")), by_layer.get((layer, "B"))
        if down is None or up is None or up.flatten(1).shape[1] != len(down):
            raise InputError(f"the two factors of {layer} in {path} do not fit together. {MERGE_IT}")
        updates[f"{layer}.weight"] = _scale(config, layer, len(down)) * up.flatten(1) @ down.flatten(1)
    rest = {
        re.sub(r"\.(base_layer|modules_to_save\.[^.]+)\.", ".", name): each
        for name, each in tensors.items()
        if name not in factors and ".original_module." not in name
    }
    is_whole = updates.keys() <= rest.keys()
    if not is_whole and config.get("init_lora_weights") not in (
        None,
        True,
        False,
        "gaussian",
        "eva",
        "orthogonal",
    ):
        raise InputError(
            f"{path} was started by {config['init_lora_weights']}, which changes the model too. {MERGE_IT}"
        )
    return Lora(updates, rest, is_whole, config.get("base_model_name_or_path"))


def merged(weights: Weights, lora: Lora, path: Path) -> Weights:
    """A text tower's layers have the names and shapes of the image tower's, and are left out."""
    tensors, unplaced = {name: each.clone() for name, each in weights.tensors.items()}, []
    of_text = set(filter(_TEXT_TOWER.search, [*lora.updates, *lora.rest]))
    if of_text >= lora.updates.keys():
        raise InputError(
            f"{path} updates only a text tower, so the images' features would be the untuned ones."
        )
    for changes, adds in (({} if lora.is_whole else lora.rest, False), (lora.updates, True)):
        for name, values in ((name, each) for name, each in changes.items() if name not in of_text):
            target = _target(name, tensors)
            if target is not None and target.numel() == values.numel():
                target.copy_(values.view_as(target) + (target if adds else 0))
            elif target is not None or not any(map(is_harmless, _endings(name)[:4])):
                unplaced.append(name)
    if unplaced and any(name in lora.updates for name in unplaced):
        raise InputError(
            f"{path} updates layers that the model lacks ({some(unplaced)}). Name the model that it was trained from."
        )
    refuse_tensors(unplaced, path)
    remark = (
        "its LoRA merged, but for the text tower's" if of_text & lora.updates.keys() else "its LoRA merged"
    )
    # Beside an updated text tower or projection, the model's own would give wrong logits.
    text = None if of_text or lora.rest else weights.text
    return replace(weights, tensors=tensors, remarks=(*weights.remarks, remark), text=text)


def _read_config(path: Path) -> dict[str, Any]:
    if not path.with_name(ADAPTER_CONFIG).is_file():
        raise InputError(
            f"{path} holds a LoRA, whose scale only its {ADAPTER_CONFIG} has. Put that file beside it. Or: {MERGE_IT}"
        )
    config = read_json(str(path.parent), ADAPTER_CONFIG)
    try:
        if config.get("peft_type") != "LORA" or not isinstance(config.get("lora_alpha"), int | float):
            raise InputError(f"{ADAPTER_CONFIG} beside {path} is not that of a plain LoRA.")
        refuse_settings(config, _KNOWN_SETTINGS, f"{ADAPTER_CONFIG} beside {path}")
    except InputError as error:
        raise InputError(f"{error} {MERGE_IT}") from None
    return config


def _scale(config: Mapping[str, Any], layer: str, rank: int) -> float:
    """PEFT takes the first pattern that ends the layer's name."""
    inner, patterns = layer.rpartition("base_model.model.")[2], config.get("alpha_pattern") or {}
    alpha = next(
        (each for key, each in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", inner)),
        config["lora_alpha"],
    )
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _target(name: str, tensors: dict[str, Tensor]) -> Tensor | None:
    """The tensor, or the third of a joined Q, K and V, that a name means under any prefix."""
    for ending in _endings(name):
        [ours] = [ending] if ending in tensors else renamed({ending: Tensor()}, RENAMES)
        if ours in tensors:
            return tensors[ours]
        part = re.fullmatch(r"(.*\.attn\.)([qkv])(\.weight|\.bias)", ours)
        if part and (joined := f"{part[1]}qkv{part[3]}") in tensors:
            return tensors[joined].chunk(3)["qkv".index(part[2])]
    return None


def _endings(name: str) -> list[str]:
    """Without ever more of its first parts, but never past a block's number."""
    parts = name.split(".")
    last = next((at for at, part in enumerate(parts) if part.isdecimal()), len(parts) - 1)
    return [".".join(parts[start:]) for start in range(max(last, 1))]
