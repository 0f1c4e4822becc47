"""What is stored: the entities, the fold of facts that changes them, and snapshots."""
