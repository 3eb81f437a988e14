"""Where a command's code and data files come from: the working tree, or a git ref."""
