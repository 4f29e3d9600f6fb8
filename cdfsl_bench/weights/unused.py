"""A tensor or setting that we do not use is an error, unless it is known to leave the features alone."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.text import some

# These tune a frozen network, wherever they are kept.
_TUNING = re.compile(r"prompt|adapt|lora|ssf_|prefix_|(^|\.)ctx$", re.IGNORECASE)
# What comes after the feature, or serves only in training. It is matched against a name's first part.
_AFTER_THE_FEATURE = re.compile(
    r"(.*_)?(head|classifier|fc|logits|proj|projection|projector|predictor|pooler|loss|criterion)s?(_?\d+|_.*)?"
    r"|classif|last_linear|auxlogits|aux\d?|decoder.*|mask_token|prototypes|logit_(scale|bias)",
    re.IGNORECASE,
)
# Outside the network, at any depth: a training script's state, and CLIP's text tower.
_BESIDE_THE_NETWORK = re.compile(
    r"(.*_)?(optim|optimizer|scheduler|scaler|amp|rng|random|callback|loop|metric|queue|center|text|linear)s?(_.*)?"
    r"|opt|n_averaged|initted|step|transformer|token_embedding|positional_embedding|ln_final|mean|std",
    re.IGNORECASE,
)
# Worked out again by the model.
_BUFFERS = re.compile(
    r".*(position_ids|num_batches_tracked|relative_position_index|relative_coords_table|attn_mask|attention_bias_idxs)"
)


def is_harmless(name: str) -> bool:
    """For a tensor under the network's own prefix."""
    return not _TUNING.search(name) and bool(
        _AFTER_THE_FEATURE.fullmatch(name.split(".")[0]) or _BUFFERS.fullmatch(name)
    )


def check_beside(tensors: Mapping[str, Tensor], networks: Collection[str], path: Path) -> None:
    """`networks` are the prefixes of the one that is read, and of any others in the file."""

    def is_known(name: str) -> bool:
        parts = name.split(".")
        if (
            any(map(_BESIDE_THE_NETWORK.fullmatch, parts[:1]))
            and not _TUNING.search(parts[0])
            and len(parts) > 2
        ):
            return True
        known = any(
            _AFTER_THE_FEATURE.fullmatch(part) or _BESIDE_THE_NETWORK.fullmatch(part) for part in parts
        )
        return not _TUNING.search(name) and (known or tensors[name].numel() == 1)

    refuse_tensors(
        [name for name in tensors if not name.startswith(tuple(networks)) and not is_known(name)], path
    )


def unused_among(names: Iterable[str], expected: Collection[str], prefix: str) -> list[str]:
    """Without a prefix, a training script's state lies among the network's tensors."""
    unused = [name for name in names if name not in expected and not is_harmless(name)]
    return [
        name
        for name in unused
        if prefix or _TUNING.search(name) or not _BESIDE_THE_NETWORK.fullmatch(name.split(".")[0])
    ]


def refuse_tensors(names: list[str], path: Path) -> None:
    if not names:
        return
    if tuning := list(filter(_TUNING.search, names)):
        raise InputError(
            f"{path} has {len(tuning)} tuned tensor(s) that the model has no place for ({some(tuning)}). Without "
            "them the untuned network would be scored. Merge them into its weights, or apply them with a --hook."
        )
    raise InputError(
        f"{path} has {len(names)} tensor(s) that the model has no place for ({some(names)}). Name the model that it "
        "was trained from. If they have no part in its features, save the weights without them."
    )


def refuse_settings(settings: Mapping[str, Any], known: re.Pattern[str], where: str) -> None:
    """One that is empty or switched off does nothing."""
    if unknown := [
        f"{name}: {value!r:.40}"
        for name, value in settings.items()
        if value and not known.fullmatch(str(name))
    ]:
        raise InputError(
            f"{where} has a setting that we do not apply ({some(unknown)}). "
            "If it has no part in the features, remove it."
        )
