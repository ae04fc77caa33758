"""Segmentation, detection and tracking metrics: arrays in, numbers out."""

from uavseg.metrics.drones import DroneScores
from uavseg.metrics.scene import SceneScores
from uavseg.metrics.tracking import SequenceScores

__all__ = ["DroneScores", "SceneScores", "SequenceScores"]
