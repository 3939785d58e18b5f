"""`python -m bulkhead`."""

from .cli import main

main()
