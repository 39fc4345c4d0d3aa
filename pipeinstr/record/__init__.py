"""Times calls, and adds each to the row of its call path. CONTRIBUTING.md follows one call through it."""
