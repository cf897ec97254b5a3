"""Runners. Each takes the steps of one kind of problem, with any feature map that it supports."""
