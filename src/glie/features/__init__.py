"""Feature maps, which convert a state to the indices of its weights."""
