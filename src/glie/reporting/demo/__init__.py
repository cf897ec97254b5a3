"""`glie demo`: two methods learning a grid, side by side in a browser."""
