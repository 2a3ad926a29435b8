"""A shard folder's tokenizers and translated captions."""
