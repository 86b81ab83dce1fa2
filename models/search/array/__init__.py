"""The default search when each electrode of an array has a current of its own."""
