"""One module per command, or family of commands. Each has `register(app)`."""
