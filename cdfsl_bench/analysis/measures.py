"""The paper's diagnostics, as we read them (Zou et al., 2024)."""

import torch
from torch import Tensor
from torch.nn import functional


def cls_weight(rows: Tensor) -> Tensor:
    """The CLS entry of each L2-normalised row: 1 where CLS has everything. rows: (..., tokens)"""
    return functional.normalize(rows.float(), dim=-1, eps=1e-30)[..., 0]


def spread(rows: Tensor, prefix_tokens: int) -> Tensor:
    """The L1 norm of the L2-normalised patch entries: from 1, for one patch, to the root of their number."""
    return functional.normalize(rows[..., prefix_tokens:].float(), dim=-1, eps=1e-30).abs().sum(dim=-1)


def cka(first: Tensor, second: Tensor) -> float:
    """Linear CKA (Kornblith et al., 2019) with channels as the paired examples, since images have no pairs.

    first, second: (images, dim), with any numbers of images
    """
    one, other = _channel_gram(first), _channel_gram(second)
    return float(functional.cosine_similarity(one.flatten(), other.flatten(), dim=0, eps=1e-150))


def _channel_gram(features: Tensor) -> Tensor:
    features = features.cpu().to(torch.float64)
    centred = features - features.mean(dim=1, keepdim=True)
    return centred.T @ centred
