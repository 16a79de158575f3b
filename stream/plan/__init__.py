"""The epoch plan: who gets which rows at which step. Integers only: no I/O, no torch."""
