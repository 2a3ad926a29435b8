"""Everything that imports Ray: the session, the supervision of Ray Train's workers, and the pools of actors."""

NODE_ID = "ray.io/node-id"  # the label that pins work to one node
