"""Meeting the training process: its rank, its epoch, its checkpoints, and its mistakes."""
