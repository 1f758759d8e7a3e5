"""The whole networks that speed targets refer to, for a CPU and for a GPU."""
