"""What is kept: every call, and what became of each row. All SQL and stored spellings are here."""
