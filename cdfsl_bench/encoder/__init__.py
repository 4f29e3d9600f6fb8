"""Pixels to features: any timm model, and ViTs whose attention we control."""
