"""Pictures of tensors, predictions and graphs."""
