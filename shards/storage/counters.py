"""What reading has cost."""

from dataclasses import dataclass


@dataclass
class Counters:
    """Totals since the loader was made, over all its workers."""

    bytes: int = 0
    """Bytes of shards read from storage, whether local or remote. Cache hits add none."""
    requests: int = 0
    retries: int = 0
    cache_hits: int = 0
    """Blocks that came from the node-local cache."""
    wait_seconds: float = 0.0
    """How long the training loop has waited for its batches."""
