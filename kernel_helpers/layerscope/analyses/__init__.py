"""From graphs and runs to findings."""
