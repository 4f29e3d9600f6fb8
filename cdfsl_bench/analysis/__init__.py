"""Looking inside a ViT: attention diagnostics, CKA, faithfulness, and their figures."""
