"""Where the package finds itself: its address, its notebook, its optional libraries."""
