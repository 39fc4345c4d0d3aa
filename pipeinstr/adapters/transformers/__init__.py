"""transformers: its pipelines, tokenizers, processors and generation."""
