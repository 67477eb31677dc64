"""Files in and out: one module for each format that is read, and the writers."""
