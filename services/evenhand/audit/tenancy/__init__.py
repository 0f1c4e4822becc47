"""What a token with a scope may learn. `fields` has the policy, and the other modules carry it out."""
