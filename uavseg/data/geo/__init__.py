"""Orthomosaics with polygon or raster labels, divided into blocks for ``dataset=geo``."""
