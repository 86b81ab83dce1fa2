"""The gate's limits, as constraints on the search."""
