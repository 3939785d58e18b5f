"""Reads ELF files: modules with or without IR, assembled objects, and the kernel's image."""
