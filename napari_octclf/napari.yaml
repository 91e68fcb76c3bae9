name: napari-octclf
display_name: octclf
categories: ["Annotation", "Image Processing", "IO"]
contributions:
  commands:
    - id: napari-octclf.workspace
      title: Open the OCT workspace
      python_name: napari_octclf.gui.host:DockedWorkspace
    - id: napari-octclf.read
      title: Read an OCT scan
      python_name: napari_octclf.gui.importing.reader:get_reader
    - id: napari-octclf.sample
      title: Make a simulated OCT specimen
      python_name: napari_octclf.gui.layers:sample_layers
  widgets:
    - command: napari-octclf.workspace
      display_name: OCT workspace
  readers:
    - command: napari-octclf.read
      accepts_directories: true
      filename_patterns:
        ["*.oct", "*.npz", "*.npy", "*.mat", "*.h5", "*.hdf5", "*.nii", "*.nii.gz", "*.dcm",
         "*.zarr", "*.tif", "*.tiff"]
  sample_data:
    - command: napari-octclf.sample
      key: simulated-specimen
      display_name: Ovary with a tumour (simulated)
