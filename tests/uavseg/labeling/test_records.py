import pytest

from uavseg.labeling.records import FrameRecord

JOURNAL_LINE = (
    '{"name": "train/a/?/1", "stamp": "0f", "image": "input/train/a/visible/1.jpg", "checksum": 7, '
    '"boxes": [[1.0, 2.0, 3.0, 4.0]], "doubts": [0.5], "remarks": ["fills its box"]}'
)


def test_frame_record_keeps_journal_format():
    record = FrameRecord.from_json(JOURNAL_LINE)
    assert record.mask_path == "labels/train/a/visible/1_mask.png"
    assert record.uncertainties == [0.5]
    assert record.to_json() == JOURNAL_LINE


@pytest.mark.parametrize("line", [JOURNAL_LINE[:20], "[]", '{"name": "a"}'])
def test_frame_record_rejects_malformed_line(line):
    with pytest.raises(ValueError):
        FrameRecord.from_json(line)
