"""Videos with a list of boxes for each frame."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cached_property

from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.data.index import Sample
from uavseg.errors import UserError
from uavseg.io.raster import read_image
from uavseg.io.video import DEFAULT_FRAME_RATE, VideoReader
from uavseg.io.video_frame import VideoFrame
from uavseg.runtime.history import FRAME_INTERVAL_SECONDS
from uavseg.structures import DRONE_CLASS_NAME, Boxes


@dataclass(frozen=True, eq=False, kw_only=True)
class VideoSample(Sample):
    """A video file, or a directory of frames, whose path is ``image``.

    Attributes:
        annotations: The boxes of each frame, of all classes.
    """

    annotations: Sequence[FrameAnnotation]

    @property
    def is_directory(self) -> bool:
        """Whether each frame is an image file."""
        return self.annotations[0].frame_index is None

    @cached_property
    def frame_step(self) -> int:
        """The number of frames in ``FRAME_INTERVAL_SECONDS``."""
        frame_rate = DEFAULT_FRAME_RATE if self.is_directory else VideoReader(self.image).frame_rate
        return max(1, round(FRAME_INTERVAL_SECONDS * frame_rate))

    def get_drone_boxes(self, frame_number: int) -> Boxes | None:
        """Return a frame's boxes of the class ``drone``, or None if one of them is invalid."""
        drones = [box for box in self.annotations[frame_number].boxes if box.class_name == DRONE_CLASS_NAME]
        if not all(box.is_valid for box in drones):
            return None
        return [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1, _ in drones]

    def read_frames(self, frame_numbers: Sequence[int] | None = None) -> Generator[VideoFrame]:
        """Yield the frames with these ascending numbers, or all annotated frames.

        Raises:
            UserError: The video or an image is damaged.
        """
        if frame_numbers is None:
            frame_numbers = range(len(self.annotations))
        if self.is_directory:
            for number in frame_numbers:
                image = read_image(self.annotations[number].source)
                yield VideoFrame(number, float(number / DEFAULT_FRAME_RATE), image)
            return
        video = VideoReader(self.image)
        yield from video.read_frames(set(frame_numbers))
        if video.error_message:
            raise UserError(video.error_message)
