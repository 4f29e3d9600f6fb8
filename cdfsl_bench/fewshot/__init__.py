"""Episodes, heads, fine-tuning and evaluation."""
