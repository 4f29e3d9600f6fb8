"""Load a ViT, control its attention, and read features out of it."""
