from tables.conftest import command, folder, save  # noqa: F401
