"""From intervals to a placement, and from a placement to ctrl registers."""
