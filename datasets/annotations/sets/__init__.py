"""The shapes in which public data sets are distributed."""
