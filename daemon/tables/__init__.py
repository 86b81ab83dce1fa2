"""Tables of trials, read and written."""
