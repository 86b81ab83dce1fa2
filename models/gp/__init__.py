"""Gaussian-process models."""
