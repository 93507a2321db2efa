"""The worker processes that run programs, and the taps that watch their tensors."""
