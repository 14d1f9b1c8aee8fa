"""Finding the cheapest pack size and wire that keep the answers, by trying them on a sample."""
