"""The planner's index of a graph: who uses which bytes and when, and which results may take an operand's place."""
