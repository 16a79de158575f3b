"""Raw rows to shards: spec, parse, group, clean, cut, split and store."""
