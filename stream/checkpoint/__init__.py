"""Where a loader stands, and how that is saved."""
