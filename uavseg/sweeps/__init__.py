"""Executing a training plan: in this process, or as one process per job through a Hydra launcher.

Job processes import this package before they install their signal handlers, so it imports nothing.
"""
