"""The flow analysis: which paths lead from a source to a target, and where each is cut."""
