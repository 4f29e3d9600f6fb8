"""CLIP and SigLIP as open_clip saves them: both towers in one file. Reading the image tower needs no open_clip."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import TextTower
from cdfsl_bench.weights.checkpoint import Architecture, Weights
from cdfsl_bench.weights.foreign import import_checkpoint
from cdfsl_bench.weights.hub import OPEN_CLIP_CONFIG, OPEN_CLIP_FILES, WEIGHT_FILES, local_file, model_file
from cdfsl_bench.weights.names import under
from cdfsl_bench.weights.saved import read_saved
from cdfsl_bench.weights.transformers_format import read_json
from cdfsl_bench.weights.unused import refuse_settings

_SIZES = {"base": "B", "large": "L", "so400m": "SO400M", "giantopt": "gopt"}
_SIGLIP = re.compile(
    rf"vit_({'|'.join(_SIZES)})_patch(\d+)_siglip_(224|256|384|512)\.(webli|v2_webli|webli_i18n)"
)
_KNOWN_SETTINGS = re.compile(
    r"image_size|layers|width|head_width|patch_size|mlp_ratio|patch_dropout|timm_model_name|timm_pool|timm_proj"
    r"|timm_model_pretrained|timm_drop.*"
)
# Beside the image tower's own tensors, these take its feature to where the names are.
PROJECTIONS = ("visual.proj", "visual.head.proj.weight", "visual.trunk.head.weight")


def is_open_clip(model: str) -> bool:
    """Whether the name is one of open_clip's own, or that of a folder with its files alone."""
    if Path(model).is_dir():
        return Path(model, OPEN_CLIP_CONFIG).is_file() and not any(
            local_file(model, name) for name in WEIGHT_FILES
        )
    return model.removeprefix("timm/").startswith("ViT-")


def source_of(model: str) -> str | None:
    """The folder or repository with both of the model's towers, as far as its name tells."""
    if Path(model).is_dir():
        return str(Path(model).absolute()) if is_open_clip(model) else None
    name = model.removeprefix("timm/")
    if is_open_clip(name):
        return f"timm/{name}"
    if "/" in name or not (config := timm.get_pretrained_cfg(name, allow_unregistered=True)):
        return None
    if found := _SIGLIP.fullmatch(f"{config.architecture}.{config.tag}"):
        size, patch, pixels, tag = found.groups()
        version = {"webli": "", "v2_webli": "2", "webli_i18n": "-i18n"}[tag]
        return f"timm/ViT-{_SIZES[size]}-{patch}-SigLIP{version}" + ("" if pixels == "224" else f"-{pixels}")
    # Those that were fine-tuned on labels have left their text tower behind.
    return config.hf_hub_id if re.match(r"vit_\w+_clip_", name) and "_ft" not in str(config.tag) else None


def read_architecture(source: str) -> Architecture:
    config = read_json(source, OPEN_CLIP_CONFIG)
    try:
        model, vision = config["model_cfg"], config["model_cfg"]["vision_cfg"]
        refuse_settings(vision, _KNOWN_SETTINGS, f'the configuration of "{source}"')
        architecture = _of_timm(vision, source) if vision.get("timm_model_name") else _of_clip(model, vision)
        statistics = config.get("preprocess_cfg", {})
        return architecture.replace(
            **{name: statistics[name] for name in ("mean", "std") if name in statistics}
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f'{OPEN_CLIP_CONFIG} of "{source}" describes no ViT that we know ({error}).'
        ) from None


def read_towers(source: str, architecture: Architecture, network: str | None) -> Weights:
    """The image tower, with what stands for the text tower."""
    path = model_file(source, *OPEN_CLIP_FILES)
    saved = read_saved(path)
    image: dict[str, Tensor] = under("visual.trunk.", saved.tensors) or under("visual.", saved.tensors)
    weights = import_checkpoint(
        path, architecture, network=network, trusted=True, saved=replace(saved, tensors=image)
    )
    return replace(weights, text=TextTower(source=source, digest=text_digest(source, saved.tensors)))


def text_digest(source: str, tensors: dict[str, Tensor]) -> str:
    config = read_json(source, OPEN_CLIP_CONFIG).get("model_cfg")
    total = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        if not name.startswith("visual.") or name in PROJECTIONS:
            total.update(name.encode())
            total.update(tensor.float().contiguous().numpy().tobytes())
    return total.hexdigest()[:32]


def _of_clip(model: dict[str, Any], vision: dict[str, Any]) -> Architecture:
    usual = Architecture.from_timm(
        "vit_base_patch16_clip_224." + ("openai" if model.get("quick_gelu") else "laion2b")
    )
    width = vision["width"]
    settings = {
        "img_size": (vision["image_size"], 224),
        "patch_size": (vision["patch_size"], 16),
        "embed_dim": (width, 768),
        "depth": (vision["layers"], 12),
        "num_heads": (width // vision.get("head_width", 64), 12),
        "mlp_ratio": (vision.get("mlp_ratio", 4), 4),
    }
    return usual.replace(arguments={name: value for name, (value, base) in settings.items() if value != base})


def _of_timm(vision: dict[str, Any], source: str) -> Architecture:
    architecture = Architecture.from_timm(vision["timm_model_name"])
    if vision.get("timm_pool", "avg") not in ("", getattr(architecture.outline, "global_pool", None)):
        raise InputError(f'the configuration of "{source}" has a setting that we do not apply (timm_pool).')
    return architecture
