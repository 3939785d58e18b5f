"""Watches, from outside the guest, which calls really cross between the core and modules."""
