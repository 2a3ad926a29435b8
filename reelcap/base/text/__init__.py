"""Language tags, word boundaries in every script, and tokenizers."""
