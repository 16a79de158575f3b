"""Where `index` was."""

from trajfeed.shards.indexing.index import index

__all__ = ["index"]
