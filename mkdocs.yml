site_name: daskshard
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Recipes:
      - reference/recipes/auto.md
      - reference/recipes/smartpixels.md
      - how-to/smartpixels-benchmark.md
      - reference/recipes/calorimeter.md
      - reference/recipes/radioml.md
      - reference/recipes/brain2text.md
      - reference/recipes/aerosol.md
      - how-to/moving.md
  - Your own data:
      - reference/jobs.md
      - reference/steps.md
      - reference/derive.md
      - reference/splits.md
      - reference/weights.md
      - reference/inputs/files.md
      - reference/inputs/parquet.md
      - reference/inputs/hdf5.md
      - reference/inputs/netcdf.md
      - reference/inputs/zarr.md
      - reference/inputs/root.md
      - reference/inputs/data.md
      - reference/inputs/custom.md
      - reference/inputs/meanings.md
  - Using a dataset:
      - reference/loading.md
      - reference/windows.md
      - reference/training.md
      - reference/export.md
      - reference/report.md
  - After the build:
      - reference/inference.md
      - reference/scoring.md
      - reference/tracing.md
      - reference/appending.md
  - Running builds:
      - reference/clusters.md
      - reference/storage.md
  - Look-up:
      - reference/format.md
      - reference/guarantees.md
      - reference/limits.md
      - benchmarks.md
      - architecture.md
      - reference/api.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - attr_list
  - mkdocs-click
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false
            show_root_heading: true
            show_source: false
            show_bases: false
