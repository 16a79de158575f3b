"""One check of the built trajectories, for the signs that a misread leaves, and its advice."""
