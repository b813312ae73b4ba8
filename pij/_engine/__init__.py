"""The training loop, and how it is spread over runs, devices and hosts."""
