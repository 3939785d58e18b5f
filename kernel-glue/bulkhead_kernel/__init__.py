"""Builds Linux for Bulkhead and runs it in a virtual machine."""
