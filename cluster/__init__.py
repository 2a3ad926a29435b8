"""Everything that imports Ray: the cluster, the reward pool and the Ray Train launch."""
