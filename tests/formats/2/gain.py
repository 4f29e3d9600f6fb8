import torch


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(32) + 0.5)

    def forward(self, tokens, block):
        return tokens * self.gain
