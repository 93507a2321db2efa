"""Two runs, tensor by tensor: which belong together, how far apart they are, and why."""
