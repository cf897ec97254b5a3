"""Offline reinforcement learning: log reading, off-policy evaluation and policy improvement."""
