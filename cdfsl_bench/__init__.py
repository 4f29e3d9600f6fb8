"""Sweeps and benchmarks for cross-domain few-shot learning with Vision Transformers."""
