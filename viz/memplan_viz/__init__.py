"""Views of a plan. Nothing here is public; the command line is the interface."""

__all__: list[str] = []
