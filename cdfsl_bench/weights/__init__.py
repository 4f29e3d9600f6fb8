"""Where weights come from: the hub, timm, other codebases and our own checkpoints."""
