"""Points-to analysis within each compartment, by SVF in a worker process.

`stage` runs in the analyzer and describes a compartment as a `job`. The program in `worker/`
answers it, and `runtime` builds and starts that.

An object escapes if another compartment may keep its address, write it with its own rights, or
reach it from something that has escaped. Calls to other compartments follow their summaries.

SVF's own reader of bitcode loses pointers at casts (see `worker/Svf.cpp`), and is slow. It takes
1.8 CPU seconds for e1000 without debug info, which is 3% of the demo's module IR. The worker takes
about a second for all of the demo's modules.
"""
