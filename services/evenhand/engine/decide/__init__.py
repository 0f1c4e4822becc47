"""Making decisions: which ask starts where, which one reserves a node, and which allocations are preempted."""
