"""Reading the GPS position from a photo's EXIF tags."""

from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image
from PIL.ExifTags import GPS

from uavseg.errors import UserError
from uavseg.io.raster import open_image


class GpsPosition(NamedTuple):
    """WGS 84 degrees, positive to the north and east."""

    latitude: float
    longitude: float


def read_gps_position(path: Path) -> GpsPosition | None:
    """Return the camera's position, or None if the tags are missing, malformed or record no fix."""
    try:
        with open_image(path) as image:
            # The PNG override of this method would decode all pixels to search for tags after them.
            tags = Image.Image.getexif(image).get_ifd(ExifTags.IFD.GPSInfo)
            latitude = _convert_to_degrees(tags[GPS.GPSLatitude], tags[GPS.GPSLatitudeRef], "NS")
            longitude = _convert_to_degrees(tags[GPS.GPSLongitude], tags[GPS.GPSLongitudeRef], "EW")
    except UserError:  # open_image converts every exception of the block.
        return None
    has_fix = tags.get(GPS.GPSStatus) != "V" and (latitude, longitude) != (0, 0)
    is_in_range = abs(latitude) <= 90 and abs(longitude) <= 180  # Also false for NaN, from 0/0.
    return GpsPosition(latitude, longitude) if has_fix and is_in_range else None


def _convert_to_degrees(components: Any, hemisphere: str, hemispheres: str) -> float:
    """Convert degrees, minutes and seconds. ``hemispheres`` has the positive and the negative letter."""
    degrees, minutes, seconds = map(float, components)
    sign = (1, -1)[hemispheres.index(hemisphere[0].upper())]
    return sign * (degrees + minutes / 60 + seconds / 3600)
