"""Raw files to tables of rows. A source knows a kind of file, and nothing about trajectories."""
