"""Recorded signals, from their source to a trial's measures."""
