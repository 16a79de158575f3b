"""The demo: synthetic trips, from a CSV to a trained model."""
