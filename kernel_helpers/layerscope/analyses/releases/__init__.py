"""What each release of onnxruntime can load. `scripts/runtime_table.py` writes the table."""
