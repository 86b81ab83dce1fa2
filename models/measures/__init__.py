"""One class for each kind of measure."""
