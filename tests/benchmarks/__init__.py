"""Side-by-side measurements of the proxy. docs/internals/performance.md states the method."""
