"""Models and the way to them: the registry, keys, dialects, HTTP, limits and prices."""
