"""ViT and DINOv2 as the transformers library saves them, and the names of its CLIP, mapped onto timm."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.checkpoint import Architecture
from cdfsl_bench.weights.hub import model_file
from cdfsl_bench.weights.unused import refuse_settings

MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")
FIRST_TENSOR = "embeddings.patch_embeddings.projection.weight"
# Those that we apply, and those of size and crop, for which the protocol has its own.
_KNOWN_PROCESSING = re.compile(
    r"do_(normalize|rescale|resize|center_crop|convert_rgb)|image_(mean|std)|rescale_factor|(crop_)?size|crop_pct|resample"
    r"|default_to_square|use_square_size|(input_)?data_format|.*_(type|class|version)|_.*|return_tensors|device|disable_grouping"
)

# Applied in order, to a saved model's names or to the shorter ones of transformers 5's `state_dict()`.
# The results are timm's names, or DINOv2's own, which timm converts.
RENAMES = (
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.patch_embedding\.", "patch_embed.proj."),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.distillation_token", "dist_token"),
    (r"^embeddings\.", ""),
    (r"^(encoder\.layers?|layers)\.", "blocks."),
    (r"^(post_)?layernorm\.", "norm."),
    (r"^pre_layrnorm\.", "norm_pre."),
    (r"layernorm_before|layer_norm1", "norm1"),
    (r"layernorm_after|layer_norm2", "norm2"),
    (r"self_attn\.", "attention."),
    (r"attention\.(output\.dense|o_proj|out_proj)", "attn.proj"),
    (r"attention\.(?:attention\.)?([qkv])(?:uery|ey|alue|_proj)", r"attn.\1"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
)


def read_architecture(model: str) -> Architecture:
    config = read_json(model, "config.json")
    kind = config.get("model_type", config.get("architecture"))
    if kind not in MODEL_TYPES or config.get("use_swiglu_ffn"):
        raise InputError(
            f'"{model}" is a "{kind}" model. In transformers\' format we read ViT and DINOv2 without SwiGLU; '
            "give any other model by its timm name."
        )
    processor = read_json(model, "preprocessor_config.json")
    refuse_settings(processor, _KNOWN_PROCESSING, f'the image processor of "{model}"')
    try:
        width = config["hidden_size"]
        arguments = {
            "img_size": max(np.ravel(config["image_size"]).tolist()),
            "patch_size": config["patch_size"],
            "embed_dim": width,
            "depth": config["num_hidden_layers"],
            "num_heads": config["num_attention_heads"],
            "mlp_ratio": config["intermediate_size"] / width if kind == "vit" else config["mlp_ratio"],
            "qkv_bias": config.get("qkv_bias", True),
            "act_layer": {"gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}.get(
                config["hidden_act"], config["hidden_act"]
            ),
        }
        if kind == "dinov2_with_registers":
            arguments |= {"reg_tokens": config["num_register_tokens"], "no_embed_class": True}
        values = {
            "name": "vit_base_patch16_224" if kind == "vit" else "vit_small_patch14_dinov2",
            "arguments": arguments,
            "norm_eps": config["layer_norm_eps"],
        } | _statistics(processor)
    except KeyError as missing:
        raise InputError(f'the configuration of "{model}" lacks {missing}. Save the model again.') from None
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(
            f'a size or activation in the configuration of "{model}" has the wrong type. Save the model again.'
        ) from None
    return Architecture.checked(values, f"{model}: ")


def _statistics(processor: dict[str, Any]) -> dict[str, list[float]]:
    """For pixels from 0 to 1, whichever of its two steps the processor takes."""
    factor = (
        255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale") is not False else 255
    )
    if processor.get("do_normalize") is False:
        processor = {"image_mean": 0.0, "image_std": 1.0}
    # A file rounds 1 / 255, and the weights' digest must not follow that.
    factor = 1 if math.isclose(factor, 1, rel_tol=1e-6) else factor
    return {
        name: (np.broadcast_to(processor[f"image_{name}"], 3) / factor).tolist() for name in ("mean", "std")
    }


def input_arguments(model: str) -> dict[str, Any]:
    """What a training script would have saved beside these weights."""
    return {"image_size": read_json(model, "config.json").get("image_size")}


def rename_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = renamed(tensors, RENAMES)
    for name in [name for name in tensors if ".attn.q." in name]:
        parts = [name.replace(".q.", f".{part}.") for part in "qkv"]
        if all(part in tensors for part in parts):
            tensors[name.replace(".q.", ".qkv.")] = torch.cat([tensors.pop(part) for part in parts])
    # CLIP keeps these two without their leading dimensions.
    if "class_embedding" in tensors:
        tensors["cls_token"] = tensors.pop("class_embedding")[None, None]
    if "position_embedding.weight" in tensors:
        tensors["pos_embed"] = tensors.pop("position_embedding.weight")[None]
    return tensors


def renamed(tensors: dict[str, Tensor], renames: Iterable[tuple[str, str]]) -> dict[str, Tensor]:
    for pattern, replacement in renames:
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def read_json(model: str, name: str) -> dict[str, Any]:
    path = model_file(model, name)
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} needs keys and values, not {content!r:.80}. Save the model again.")
    return content
