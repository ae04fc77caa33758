"""Drone detection: ThinDyUNet, its baselines, and a real-time network."""
