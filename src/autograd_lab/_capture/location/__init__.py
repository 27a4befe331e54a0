"""Turn the running stack into a `SourceLocation`."""
