"""Everything that imports Ray: the cluster, the reward pool and the Ray Train launch."""

NODE_ID = "ray.io/node-id"  # the label that pins work to one node
