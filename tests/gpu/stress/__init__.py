"""The cases of tests/stress that a GPU can run, and the soak."""
