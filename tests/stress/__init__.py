"""The stress plan: each case in a process of its own, on both launchers."""
