"""Shared data: who writes what, and where each object has to live for that."""
