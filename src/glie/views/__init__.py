"""The textbook figures, which use only public names."""
