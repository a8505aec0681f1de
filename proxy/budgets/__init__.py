"""What a namespace may use, and whose turn it is."""
