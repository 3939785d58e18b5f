"""Turns a policy into the files that other programs and people read."""
