"""The exceptions that recipes/cli.py turns into an exit status."""


class RecipeError(Exception):
    """An invalid option, a missing input, a run directory with other settings, or a failed logged command."""
