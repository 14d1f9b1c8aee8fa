"""A job inside Polars, DuckDB or Spark, which hand their rows over in pieces."""
