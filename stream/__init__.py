"""From shards to training batches: the stream, its loader, transforms, tokenizers and collates."""
