"""Getting batches to the training loop: its rank, its workers and its device."""
