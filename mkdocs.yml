site_name: daskshard
theme:
  name: readthedocs
  highlightjs: false
extra_css:
  - style.css
nav:
  - Home: index.md
  - Tutorial:
      - tutorial.md
      - projects.md
  - How-to guides:
      - Read your data:
          - how-to/files.md
          - how-to/root.md
          - how-to/hdf5.md
          - how-to/grids.md
          - how-to/own-format.md
      - Prepare the rows:
          - how-to/cut.md
          - how-to/split.md
          - how-to/scale.md
          - how-to/pad-and-weight.md
          - how-to/own-step.md
      - Find mistakes:
          - how-to/check.md
          - how-to/trace.md
          - troubleshooting.md
      - Train and predict:
          - how-to/train.md
          - how-to/forecast.md
          - how-to/predict.md
          - how-to/export.md
      - Work with more data:
          - how-to/append.md
          - how-to/cluster.md
          - how-to/object-store.md
      - Smart Pixels:
          - how-to/moving.md
          - how-to/smartpixels-benchmark.md
  - Concepts:
      - concepts.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - Inputs:
          - reference/inputs/files.md
          - reference/inputs/parquet.md
          - reference/inputs/hdf5.md
          - reference/inputs/netcdf.md
          - reference/inputs/zarr.md
          - reference/inputs/root.md
          - reference/inputs/data.md
          - reference/inputs/custom.md
          - reference/inputs/meanings.md
      - Jobs:
          - reference/jobs.md
          - reference/steps.md
          - reference/derive.md
          - reference/weights.md
          - reference/splits.md
      - Recipes:
          - reference/recipes/auto.md
          - reference/recipes/smartpixels.md
          - reference/recipes/calorimeter.md
          - reference/recipes/radioml.md
          - reference/recipes/brain2text.md
          - reference/recipes/aerosol.md
      - Using a dataset:
          - reference/loading.md
          - reference/training.md
          - reference/windows.md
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
      - What you can rely on:
          - reference/guarantees.md
          - reference/limits.md
          - reference/format.md
      - benchmarks.md
      - upgrading.md
      - architecture.md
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
