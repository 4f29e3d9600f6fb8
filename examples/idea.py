"""A hook in the manner of REAP. In training it replaces tokens by noise, and chooses them by their pixels.

One patch is drawn from each image, and the patches nearest to it in colour go with it.
"""

import torch
from torch import Tensor, nn


class LikePatches(nn.Module):
    def __init__(self, share: float = 0.5) -> None:
        super().__init__()
        self.share = share

    def forward(
        self, tokens: Tensor, block: int, pixels: Tensor, grid: tuple[int, int], progress: float
    ) -> Tensor:
        """tokens: (batch, tokens, dim), the patches last. Returns what enters this block."""
        if block != 0 or not self.training:
            return tokens
        # Each patch's mean colour: (batch, patches, 3).
        colours = nn.functional.adaptive_avg_pool2d(pixels.permute(0, 3, 1, 2), grid).flatten(2).mT
        batch, count, _ = colours.shape
        drawn = colours[torch.arange(batch), torch.randint(count, (batch,))]
        ranks = (colours - drawn[:, None]).norm(dim=-1).argsort(dim=1).argsort(dim=1)
        replaced = ranks < self.share * (1 - progress) * count  # Fewer as training goes on.
        prefix, patches = tokens[:, :-count], tokens[:, -count:]
        noise = torch.randn_like(patches) * patches.detach().std(dim=(1, 2), keepdim=True)
        return torch.cat([prefix, torch.where(replaced[..., None], noise, patches)], dim=1)
