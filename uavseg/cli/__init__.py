"""The ``uavseg`` command-line interface."""
