"""What the analyzer and the kernel glue both need: LLVM, native builds, the cache, progress."""
