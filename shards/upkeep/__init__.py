"""Looking after a stored dataset: describing it, verifying it, and removing what is unused."""
