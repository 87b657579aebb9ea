site_name: daskshard
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Recipes:
      - recipes/auto.md
      - recipes/smartpixels.md
      - recipes/smartpixels-benchmark.md
      - recipes/calorimeter.md
      - recipes/radioml.md
      - recipes/brain2text.md
      - recipes/aerosol.md
      - moving.md
  - Your own data:
      - jobs.md
      - steps.md
      - derive.md
      - splits.md
      - weights.md
      - inputs/files.md
      - inputs/parquet.md
      - inputs/hdf5.md
      - inputs/netcdf.md
      - inputs/zarr.md
      - inputs/root.md
      - inputs/data.md
      - inputs/custom.md
      - inputs/meanings.md
  - Using a dataset:
      - loading.md
      - windows.md
      - training.md
      - export.md
      - report.md
  - After the build:
      - inference.md
      - scoring.md
      - tracing.md
      - appending.md
  - Running builds:
      - clusters.md
      - storage.md
  - Look-up:
      - format.md
      - guarantees.md
      - limits.md
      - benchmarks.md
      - architecture.md
      - reference.md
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
