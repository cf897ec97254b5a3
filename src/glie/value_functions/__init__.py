"""The value functions that update rules read and write."""
