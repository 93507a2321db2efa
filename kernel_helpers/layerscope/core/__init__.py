"""Plain data, shared by every layer. Imports nothing else of layerscope."""
