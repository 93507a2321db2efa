"""Two structures, node by node, whatever their names and order."""
