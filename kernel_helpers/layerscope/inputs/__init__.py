"""From pictures, arrays and files to the values a model takes."""
