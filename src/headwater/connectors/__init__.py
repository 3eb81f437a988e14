"""Reading from, and writing to, what lies outside the store."""
