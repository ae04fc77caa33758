"""The Hydra sweepers of uavseg."""
