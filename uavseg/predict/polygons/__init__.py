"""Converting a mask of any size to polygons that form a valid coverage.

The mask is run-length encoded window by window (``run_lengths``), so memory and all later steps scale with
the length of the class boundaries, not with the area. The runs are grouped into regions (``regions``), whose
boundaries are traced and simplified (``rings``), converted to geometries (``features``), georeferenced
(``projection``) and written (``formats``).
"""
