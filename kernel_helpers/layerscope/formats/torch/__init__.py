"""PyTorch modules. Nothing outside this package imports torch."""
