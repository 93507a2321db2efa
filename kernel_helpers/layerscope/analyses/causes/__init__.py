"""Why a node failed, worked out from the graph and the live tensors."""
