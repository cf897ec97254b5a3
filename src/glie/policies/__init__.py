"""Policies: the public classes, the forms that users pass, their files, and their samplers."""
