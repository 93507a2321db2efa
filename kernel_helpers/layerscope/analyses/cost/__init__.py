"""What a model costs: its operations, its learned weights and its memory."""
