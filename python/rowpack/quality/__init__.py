"""Scores, statistics and the report's page. Nothing here asks a model or opens a store."""
