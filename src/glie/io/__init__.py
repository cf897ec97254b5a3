"""File input and output, independent of the problem and result types."""
