"""Points-to analysis within each compartment, by SVF in a worker process.

`stage` runs in the analyzer and describes a compartment as a `job`. The `worker` joins its files
into one `graph` of pointer operations, has `svf` solve that, and works out what can `escape`.
"""
