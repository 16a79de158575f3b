"""Making views: each function scans a source of blocks, and returns the source of a view."""
