"""TIFFs. tifffile reads their structure and samples, and rasterio their place on a map."""
