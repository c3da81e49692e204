"""The `memplan` command. Its flags and exit codes are public; its Python names are not."""

__all__: list[str] = []
