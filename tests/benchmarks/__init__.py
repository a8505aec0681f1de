"""Side-by-side measurements of the proxy. docs/performance.md states the method."""
