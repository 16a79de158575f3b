"""Raw rows to shards: plan, parse, group, clean, cut, split and store."""
