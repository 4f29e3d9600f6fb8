"""Tiny CLIP and SigLIP models with random weights, in folders as open_clip saves them."""

import json

import safetensors.torch
import torch

WORDS = ["a", "photo", "of", "class", "sketch", "cat", "dog", "horse", "bird", "fish", "red", "green", "blue"]
CLIP = {
    "embed_dim": 24,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 16, "patch_size": 4, "layers": 3, "width": 32, "head_width": 8},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}
SIGLIP = {
    "embed_dim": 96,
    "init_logit_bias": -10,
    "custom_text": True,
    "vision_cfg": {
        "image_size": 160,
        "timm_model_name": "test_vit3",
        "timm_pool": "map",
        "timm_proj": "none",
    },
    "text_cfg": {"context_length": 16, "vocab_size": 32, "width": 16, "heads": 2, "layers": 1}
    | {"no_causal_mask": True, "proj_bias": True, "pool_type": "last", "hf_tokenizer_name": "tiny"},
}


def save_towers(folder, config):
    import open_clip

    folder.mkdir(parents=True, exist_ok=True)
    statistics = {"mean": [0.4, 0.5, 0.6], "std": [0.3, 0.25, 0.2]}
    (folder / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": config, "preprocess_cfg": statistics})
    )
    if "hf_tokenizer_name" in config["text_cfg"]:
        _save_tokenizer(folder)
    torch.manual_seed(0)
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    tensors = {name: each + 0.1 * torch.randn_like(each) for name, each in model.state_dict().items()}
    safetensors.torch.save_file(tensors, folder / "open_clip_model.safetensors")
    return str(folder)


def _save_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: number for number, word in enumerate(["<pad>", "</s>", "<unk>", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)


@torch.no_grad()
def open_clip_logits(name, pixels, sentences):
    """By open_clip alone. `sentences` has a list for each class, whose embeddings are averaged."""
    import open_clip

    model = open_clip.create_model(name).eval()
    mean, std = (torch.tensor(model.visual.preprocess_cfg[each]) for each in ("mean", "std"))
    images = model.encode_image(
        ((torch.tensor(pixels) / 255 - mean) / std).permute(0, 3, 1, 2), normalize=True
    )
    tokenizer = open_clip.get_tokenizer(name)
    texts = torch.stack(
        [model.encode_text(tokenizer(each), normalize=True).mean(dim=0) for each in sentences]
    )
    bias = 0 if model.logit_bias is None else model.logit_bias
    return model.logit_scale.exp() * images @ (texts / texts.norm(dim=1, keepdim=True)).T + bias
