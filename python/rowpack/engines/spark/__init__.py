"""`driver` checks and plans. Each `task` opens a `Runner`, and tasks meet only in a folder."""
