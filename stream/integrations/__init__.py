"""One adapter for each library that drives a stream. Nothing else knows of those libraries."""
