//! Drives the inner structures one at a time, for the fuzz targets.
