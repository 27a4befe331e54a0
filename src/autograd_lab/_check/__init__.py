"""Check a gradient against an independent one."""
