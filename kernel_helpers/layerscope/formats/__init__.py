"""Model formats. Each supplies a `Source`: a graph to draw, programs to run, and edits."""
