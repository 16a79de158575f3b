"""One file a contender, and what it takes to run each in an environment of its own."""
