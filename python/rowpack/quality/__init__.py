"""Measuring whether packing changes the answers: tune, audit, and the page that shows both."""
