"""What users hold: models, traces and predictions."""
