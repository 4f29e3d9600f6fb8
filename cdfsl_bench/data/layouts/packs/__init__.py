"""Files that hold many images with their labels: Parquet, NumPy archives and WebDataset shards."""
