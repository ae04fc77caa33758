import numpy as np

from tests.thindyunet.realtime.frame_helpers import create_frame
from thindyunet.realtime import frame_buffer


def test_frame_buffer_covers_data_set_in_bounded_memory(monkeypatch):
    loaded_ids = []
    load_frame = frame_buffer._load_frame

    def record_load(frame):
        loaded_ids.append(id(frame))
        return load_frame(frame)

    monkeypatch.setattr(frame_buffer, "BUFFER_BYTES", 8 * 4 * 32**2)
    monkeypatch.setattr(frame_buffer, "_load_frame", record_load)
    buffer = frame_buffer.FrameBuffer([create_frame((32, 32)) for _ in range(50)], 0)
    generator = np.random.default_rng(0)
    for crop_index in range(50 * frame_buffer.CROPS_PER_FRAME):
        buffer.sample_frame(crop_index, generator)
        assert len(buffer.cache) <= 8
    assert len(set(loaded_ids)) == 50
    assert len(loaded_ids) <= 50 + 8
