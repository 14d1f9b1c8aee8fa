"""A small model on this machine: `model="local"`.

`source` reads the name, `cache` finds or makes the GGUF file (through `hub` and `convert`),
`engine` runs llama.cpp on it in a process of its own (`serve`), and `backend` talks to that
through `server`.
"""
