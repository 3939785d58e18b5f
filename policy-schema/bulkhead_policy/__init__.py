"""The policy: its typed model, its file format, the rules file, validation and queries."""
