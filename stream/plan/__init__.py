"""The epoch plan: who gets which rows at which step. No I/O, and no torch."""
