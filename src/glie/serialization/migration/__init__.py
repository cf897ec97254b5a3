"""The only code that knows earlier formats: `.npz` 1 and 2, and sweep directory 1.

`archives` converts a file's contents as it is read. An identity is a hash and cannot be converted,
so `identities` marks it, and computes the earlier hash when a run is continued.
"""
