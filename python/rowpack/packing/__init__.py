"""From rows to requests and from replies to answers. No I/O, and no clock."""
