"""The plots behind `glie.plots`."""
