"""From a kernel's IR to a policy. `pipeline.analyze` runs the stages in order."""
