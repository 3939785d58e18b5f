"""`analyze --base`: adds modules to a policy, whose keys, spaces and gate ids stay as they are."""
