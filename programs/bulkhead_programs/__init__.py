"""Enforces a policy in an ordinary program: `cc`, `run`, and the library behind both."""
