"""The ways in that need no change to a program: the command, the magics, the pytest option."""
