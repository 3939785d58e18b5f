"""Finds privileged instruction bytes in ELF files, and removes the unintended ones with proofs."""
