"""The functions that users call on their own code: trace, draw, timeline, saved_tensors."""
