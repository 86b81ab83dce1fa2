"""Simulated subjects."""
