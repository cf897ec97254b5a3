"""The `.npz` container, and the migration of earlier formats."""
