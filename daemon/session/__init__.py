"""A session's events, its journal, and the state that follows from them."""
