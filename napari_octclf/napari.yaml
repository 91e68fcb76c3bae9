name: napari-octclf
display_name: octclf
