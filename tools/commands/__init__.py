"""One file for each subcommand. torch is imported inside the functions, so `--help` is quick."""
