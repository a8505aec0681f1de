"""One module for each part. Its `run(directory)` yields rows."""
