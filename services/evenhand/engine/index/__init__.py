"""What the engine derives from the state in order to decide quickly. None of it is stored, and none of it is policy.

The modules here serve every set of rules. Each set has a package with the rest of its index.
"""
