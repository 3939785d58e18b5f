"""The allocators of C and C++, each with the routine of libbulkhead that takes its place."""

_SAME = "malloc calloc realloc reallocarray aligned_alloc posix_memalign strdup strndup"
ROUTINES = {name: f"bh_site_{name}" for name in _SAME.split()} | {
    "memalign": "bh_site_aligned_alloc",
    "_Znwm": "bh_site_new",
    "_Znam": "bh_site_new",
}
