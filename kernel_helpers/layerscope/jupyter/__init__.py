"""The magic and the widget. The only package that imports Jupyter."""
