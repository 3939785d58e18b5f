"""Points-to analysis within each compartment, by SVF in a worker process.

`stage` runs in the analyzer and describes a compartment as a `job`. The program in `worker/`
answers it, and `runtime` builds and starts that.
"""
