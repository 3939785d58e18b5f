"""How the sixteen protection keys are spent."""

CORE = 0
CODE = 1
MONITOR = 2
#: Interrupt stacks and `__preempt_count`, which every compartment writes.
COMMON = 3
#: Pages of modules that live in another address space.
FOREIGN = 4
_FIRST, _ALL = 5, 16
#: More would leave no key for a module beside three classes.
MOST_USER_KEYS = 7


def assignable(user_keys: int = 0) -> range:
    """Modules take these from the bottom, and sharing classes from the top.

    Under `pku`, the CPU's first `user_keys` keys are the processes', and key 0 is its next.
    """
    return range(_FIRST, _ALL - user_keys)


def for_modules(classes: int, user_keys: int = 0) -> range:
    """Return the keys that some classes leave."""
    return assignable(user_keys + classes)
