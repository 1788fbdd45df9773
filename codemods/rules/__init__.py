"""One module per rule: its message and its repair. Its page lies beside it."""
