"""Running a text tower, once for each set of names. It is the only module that imports open_clip."""

from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.records.data import Prompts
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import TextTower
from cdfsl_bench.weights import open_clip_format
from cdfsl_bench.weights.hub import OPEN_CLIP_CONFIG, OPEN_CLIP_FILES, model_file
from cdfsl_bench.weights.saved import read_saved
from cdfsl_bench.weights.transformers_format import read_json

SENTENCES_AT_ONCE = 64


@torch.no_grad()
def embed_names(tower: TextTower, prompts: Prompts) -> dict[str, Tensor]:
    """The fields of a `TextClassifier`, with a row of `classes` for each of the prompts' names."""
    file = model_file(tower.source, *OPEN_CLIP_FILES)
    if open_clip_format.text_digest(tower.source, read_saved(file).tensors) != tower.digest:
        raise InputError(
            f"the text tower in {tower.source} has changed since this method was made. "
            "Put the old weights back, or run the sweep again."
        )
    sentences = [sentence for label in prompts.names for sentence in prompts.sentences(label)]
    tokens = _tokenize(tower.source, file.parent, sentences)
    model: Any = open_clip.create_model(f"local-dir:{file.parent}").eval()
    rows = torch.cat([model.encode_text(part, normalize=True) for part in tokens.split(SENTENCES_AT_ONCE)])
    classes = normalize(rows.unflatten(0, (len(prompts.names), -1)).mean(dim=1))
    bias = torch.zeros(()) if model.logit_bias is None else model.logit_bias.reshape(())
    return {
        "projection": _projection(model, classes.shape[1], tower.source).contiguous(),
        "classes": model.logit_scale.exp() * classes,
        "bias": bias.clone(),
    }


def _tokenize(source: str, folder: Path, sentences: list[str]) -> Tensor:
    """`folder` holds the source's files on this machine."""
    if read_json(source, OPEN_CLIP_CONFIG)["model_cfg"]["text_cfg"].get("hf_tokenizer_name"):
        for name in ("tokenizer.json", "tokenizer_config.json"):
            model_file(source, name)
    try:
        tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
    except (OSError, ValueError) as error:
        raise InputError(f'cannot load the tokenizer of "{source}": {str(error).splitlines()[0]}') from None
    for sentence in sentences:
        # The tokenizer would cut it without a word.
        if (length := len(tokenizer.encode(sentence, add_special_tokens=True))) > tokenizer.context_length:
            raise InputError(
                f'"{sentence:.80}..." has {length:,} tokens, and the text tower reads {tokenizer.context_length}. '
                "Shorten that name or the template."
            )
    return tokenizer(sentences)


def _projection(model: Any, width: int, source: str) -> Tensor:
    """(dim, width). SigLIP's feature needs none."""
    tensors = model.state_dict()
    own, *of_timm = open_clip_format.PROJECTIONS
    heads = [name for name in tensors if name.startswith(("visual.head.", "visual.trunk.head."))]
    if len(heads) > 1 or not set(heads) <= set(of_timm):
        raise InputError(
            f'the image tower of "{source}" ends in more than a projection, which we do not apply.'
        )
    if own in tensors:
        return tensors[own]
    return tensors[heads[0]].T if heads else torch.eye(width)
