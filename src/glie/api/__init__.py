"""The public verbs, and all dispatch on the kind of problem."""
