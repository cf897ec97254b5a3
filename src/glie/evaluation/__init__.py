"""The value of a policy: exact on a table, and otherwise estimated with an interval."""
