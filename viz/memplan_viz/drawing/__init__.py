"""Shapes at given places, and the SVG that shows them. Nothing here knows what a plan is."""
