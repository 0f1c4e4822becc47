"""`evenhand worker`: makes a machine a node, and runs the commands that are allocated there as processes."""
