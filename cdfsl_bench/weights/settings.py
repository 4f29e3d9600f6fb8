"""Head count, normalisation and pooling, which no tensor's shape shows: from the file's clues, or from the user."""

import re
from contextlib import suppress

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.reading import NAMED_STATISTICS, Statistics
from cdfsl_bench.weights.checkpoint import Architecture
from cdfsl_bench.weights.names import under
from cdfsl_bench.weights.saved import Saved
from cdfsl_bench.weights.unused import refuse_settings

# MoCo v3's ViT-S has twice the usual heads.
MOCO_WIDTH, MOCO_HEADS = 384, 12
MOCO_PARTS = {"base_encoder", "momentum_encoder", "encoder_q"}
# Of timm's models: those that we apply, that only training uses, or that the tensors' shapes show.
_KNOWN_KEYWORDS = re.compile(
    r"num_heads|.*drop.*|num_classes|img_size|in_chans|patch_size|embed_dim|depths?|mlp_ratio|qkv_bias|init_values"
    r"|reg_tokens|fc_norm|weight_init|fix_init|dynamic_img_size"
)


def with_settings(
    architecture: Architecture,
    attention_heads: int | None = None,
    normalization: str | Statistics | None = None,
    pooling: str | None = None,
) -> Architecture:
    """A value that the architecture has already changes nothing, and so keeps the weights' digest."""
    if normalization is not None:
        statistics = NAMED_STATISTICS[normalization] if isinstance(normalization, str) else normalization
        architecture = architecture.replace(mean=statistics.mean, std=statistics.std)
    if attention_heads is None and pooling is None:
        return architecture
    if not architecture.controllable:
        raise InputError(
            f"{'pooling' if pooling else 'attention_heads'} is for plain ViTs with a CLS token, and "
            f"{architecture.name} is none. Leave it out, and name the timm model that has your settings."
        )
    if attention_heads is not None:
        architecture = _with_heads(architecture, attention_heads)
    return architecture.replace(pooling=pooling or architecture.pooling)


def with_clues(
    architecture: Architecture, saved: Saved, prefix: str, codebase: str, *, guessed_statistics: bool
) -> Architecture:
    """What the file says, or its codebase always does. `guessed_statistics`: the model's name did not say them."""
    tensors, arguments = under(prefix, saved.tensors), saved.arguments
    if guessed_statistics:
        architecture = with_settings(architecture, normalization=_usual_statistics(saved, prefix, codebase))
    # timm's training script saves these two, as None where they are the model's.
    with suppress(InputError):
        stated = Statistics.checked({name: arguments.get(name) for name in ("mean", "std")})
        architecture = with_settings(architecture, normalization=stated)
    keywords = arguments.get("model_kwargs")
    if isinstance(keywords, dict):
        refuse_settings(keywords, _KNOWN_KEYWORDS, "model_kwargs in the checkpoint's saved arguments")
    if not architecture.controllable:
        return architecture
    net = architecture.outline
    if isinstance(keywords, dict) and isinstance(keywords.get("num_heads"), int):
        architecture = _with_heads(architecture, keywords["num_heads"])
    elif MOCO_PARTS.intersection(prefix.split(".")) and net.embed_dim == MOCO_WIDTH:
        architecture = _with_heads(architecture, MOCO_HEADS)
    # Fine-tuning on the patches' mean, as MAE's and timm's scripts do, moves the final norm behind that mean.
    if "fc_norm.weight" in tensors and "fc_norm.weight" not in net.state_dict():
        architecture = architecture.replace(
            arguments=architecture.arguments | {"fc_norm": True}, pooling="mean"
        )
    return architecture


def describe(architecture: Architecture) -> str:
    """The settings in use, under the names of their options."""
    numbers = f"mean {_channels(architecture.mean)}; std {_channels(architecture.std)}"
    named = [
        name
        for name, each in NAMED_STATISTICS.items()
        if (each.mean, each.std) == (architecture.mean, architecture.std)
    ]
    normalization = " ".join(["normalization", *named, f"({numbers})"])
    if not architecture.controllable:
        return f"{normalization} and the model's own pooling"
    heads = architecture.outline.blocks[0].attn.num_heads
    # CLIP's weights come for either activation.
    activation = ""
    if "quickgelu" in architecture.name:
        activation = "QuickGELU, "
    elif "_clip_" in architecture.name:
        activation = "GELU, "
    return f"{activation}attention_heads {heads}, {normalization} and pooling {architecture.pooling}"


def _channels(values: tuple[float, ...]) -> str:
    return ", ".join(f"{value:.3g}" for value in (values if len(set(values)) > 1 else values[:1]))


def _usual_statistics(saved: Saved, prefix: str, codebase: str) -> str | None:
    parts = set(prefix.split("."))
    if "CLIP" in codebase:
        return "clip"
    is_dino = "backbone" in parts and bool(parts & {"teacher", "student"})
    is_mae = f"{prefix}decoder_pos_embed" in saved.tensors or isinstance(
        saved.arguments.get("global_pool"), bool
    )
    return "imagenet" if is_dino or is_mae or parts & MOCO_PARTS or codebase == "torchvision" else None


def _with_heads(architecture: Architecture, heads: int) -> Architecture:
    net = architecture.outline
    if heads == net.blocks[0].attn.num_heads:
        return architecture
    if heads < 1 or net.embed_dim % heads:
        raise InputError(
            f"{heads} attention heads do not divide the model's {net.embed_dim} channels. "
            f"Give attention_heads a divisor, such as {net.blocks[0].attn.num_heads}."
        )
    # Back at the named model's own count, the argument goes, so that equal networks have one digest.
    others = {name: each for name, each in architecture.arguments.items() if name != "num_heads"}
    usual = architecture.replace(arguments=others)
    if "embed_dim" not in others and usual.outline.blocks[0].attn.num_heads == heads:
        return usual
    return architecture.replace(arguments=others | {"num_heads": heads})
