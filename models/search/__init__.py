"""The searches. Each chooses the next setting and makes the recommendation."""
