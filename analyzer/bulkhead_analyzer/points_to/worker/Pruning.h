// Settles what needs no points-to analysis, so that SVF runs only where it can narrow something.

#pragma once

#include "Graph.h"

namespace bulkhead {

/// Removes each object whose address leaves the compartment without first going through its
/// memory. That address then counts as one from outside, which comes to the same.
void removeEscaped(Graph &G);

} // namespace bulkhead
