"""The optimiser, in a process of its own."""
