"""A reading as plain data, and how any solver's answers become one."""
