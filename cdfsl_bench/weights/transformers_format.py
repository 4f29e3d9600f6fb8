"""ViT, DINOv2 and the image towers of CLIP and SigLIP as the transformers library saves them, mapped onto timm."""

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

# The timm model that each kind is built from.
MODEL_TYPES = {
    "vit": "vit_base_patch16_224",
    "dinov2": "vit_small_patch14_dinov2",
    "dinov2_with_registers": "vit_small_patch14_dinov2",
    "clip": "vit_base_patch16_clip_224",
    "siglip": "vit_base_patch16_siglip_224",
}
# A tower's configuration leaves out the values that transformers takes by default.
_BASE = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
}
_TOWERS = {
    "clip": _BASE | {"patch_size": 32, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
    "siglip": _BASE | {"patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
}
FIRST_TENSOR = "embeddings.patch_embeddings.projection.weight"
# Those that we apply, and those of size and crop, for which the protocol has its own.
_KNOWN_PROCESSING = re.compile(
    r"do_(normalize|rescale|resize|center_crop|convert_rgb)|image_(mean|std)|rescale_factor|(crop_)?size|crop_pct|resample"
    r"|default_to_square|use_square_size|(input_)?data_format|.*_(type|class|version)|_.*|return_tensors|do_pad|device|disable_grouping"
)

# Applied in order, to a saved model's names or to the shorter ones of transformers 5's `state_dict()`.
# The results are timm's names, or DINOv2's own, which timm converts.
RENAMES = (
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.patch_embedding\.", "patch_embed.proj."),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.distillation_token", "dist_token"),
    (r"^embeddings\.", ""),
    (r"^head\.probe", "attn_pool.latent"),
    (r"^head\.attention\.out_proj", "attn_pool.proj"),
    (r"^head\.layernorm", "attn_pool.norm"),
    (r"^head\.mlp\.fc", "attn_pool.mlp.fc"),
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


def read_architecture(model: str, config: dict[str, Any]) -> Architecture:
    kind = str(config.get("model_type")).removesuffix("_vision_model")
    if kind in _TOWERS:
        config = _TOWERS[kind] | (config.get("vision_config") or config)
    if kind not in MODEL_TYPES or config.get("use_swiglu_ffn"):
        raise InputError(
            f'"{model}" is a "{kind}" model. In transformers\' format we read ViT, CLIP, SigLIP and DINOv2 '
            "without SwiGLU; give any other model by its timm name."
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
            "mlp_ratio": config["mlp_ratio"] if "dinov2" in kind else config["intermediate_size"] / width,
            "qkv_bias": config.get("qkv_bias", True),
            "act_layer": {"gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}.get(
                config["hidden_act"], config["hidden_act"]
            ),
        }
        if kind == "dinov2_with_registers":
            arguments |= {"reg_tokens": config["num_register_tokens"], "no_embed_class": True}
        values = {
            "name": MODEL_TYPES[kind],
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
    # SigLIP pools with one query, whose projection timm keeps apart.
    for end in ("weight", "bias"):
        if (joined := tensors.pop(f"head.attention.in_proj_{end}", None)) is not None:
            width = len(joined) // 3
            tensors[f"attn_pool.q.{end}"], tensors[f"attn_pool.kv.{end}"] = joined[:width], joined[width:]
    return tensors


def renamed(tensors: dict[str, Tensor], renames: Iterable[tuple[str, str]]) -> dict[str, Tensor]:
    for pattern, replacement in renames:
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def timm_name_of(model: str) -> str:
    """timm has the weights of OpenAI's CLIP and of SigLIP too. Any other name stays."""
    if found := re.fullmatch(r"openai/clip-vit-(\w+)-(patch\d+)(?:-(\d+))?", model):
        return f"vit_{found[1]}_{found[2]}_clip_{found[3] or 224}.openai"
    if found := re.fullmatch(r"google/siglip(2?)-(\w+)-(patch\d+)-(\d+)", model):
        return f"vit_{found[2]}_{found[3]}_siglip_{found[4]}.{'v2_' if found[1] else ''}webli"
    return model


def read_json(model: str, name: str) -> dict[str, Any]:
    path = model_file(model, name)
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} needs keys and values, not {content!r:.80}. Save the model again.")
    return content
