"""The names and colors of a mask's classes, as a GDAL sidecar file."""

from xml.etree.ElementTree import Element, SubElement, tostring

from uavseg.structures import Classes, sanitize_class_name

METADATA_SUFFIX = ".aux.xml"
# The name, GDALRATFieldType and GDALRATFieldUsage of each column.
_TABLE_FIELDS = (("value", 0, 5), ("class", 2, 2), ("red", 0, 6), ("green", 0, 7), ("blue", 0, 8))


def encode_class_metadata(classes: Classes) -> bytes:
    """Return a ``.aux.xml`` file with category names and a raster attribute table for the first band."""
    names = [sanitize_class_name(name) for name in classes.names]
    dataset = Element("PAMDataset")
    band = SubElement(dataset, "PAMRasterBand", band="1")
    categories = SubElement(band, "CategoryNames")
    for name in names:
        SubElement(categories, "Category").text = name
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, definition in enumerate(_TABLE_FIELDS):
        field = SubElement(table, "FieldDefn", index=str(index))
        for tag, value in zip(("Name", "Type", "Usage"), definition, strict=True):
            SubElement(field, tag).text = str(value)
    for class_id, (name, color) in enumerate(zip(names, classes.colors, strict=True)):
        row = SubElement(table, "Row", index=str(class_id))
        for value in (class_id, name, *color):
            SubElement(row, "F").text = str(value)
    return tostring(dataset, "utf-8")
