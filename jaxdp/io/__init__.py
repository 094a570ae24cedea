"""Other libraries' conventions, and tables."""
