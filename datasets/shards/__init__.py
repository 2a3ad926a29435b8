"""Building and reading WebDataset shard folders."""
