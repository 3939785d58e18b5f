"""How the sixteen protection keys are spent."""

CORE = 0
CODE = 1
MONITOR = 2
#: Interrupt stacks and `__preempt_count`, which every compartment writes.
COMMON = 3
#: Pages of modules that live in another address space.
FOREIGN = 4
#: Modules take these from the bottom, and sharing classes from the top.
ASSIGNABLE = range(5, 16)


def for_modules(classes: int) -> range:
    """Return the keys that some classes leave."""
    return ASSIGNABLE[: len(ASSIGNABLE) - classes]
