"""The data model: trajectories, batches of them as flat columns, and their random keys."""
