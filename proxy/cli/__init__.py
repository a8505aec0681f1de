"""One module per command. This is where the parts are wired together."""
