"""The charts of a plan, each laid out for the column of a pull request."""
