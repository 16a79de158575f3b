"""The `trajfeed` command."""
