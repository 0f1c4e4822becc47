"""The scheduling rules, as pure functions that change nothing and cache nothing. The audit's `why` calls them too."""
