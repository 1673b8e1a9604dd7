# Zensical builds the manual from this file: `make docs`.
site_name: daskproc
site_description: Exact statistics, volumes and training sets from arrays larger than memory
watch: [daskproc, examples]

theme:
  font: false # so that the manual fetches nothing, and works without a network
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to the dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to the light theme}
extra_css: [style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - include-markdown
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            extensions: [docs/shared_parameters.py]
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/statistics.md
      - tutorials/volume.md
      - tutorials/training.md
  - How-to guides:
      - Reading and writing:
          - files.md
          - saving.md
          - notebooks.md
      - Tomography:
          - tomography.md
          - pipelines.md
          - savu.md
      - Machine learning:
          - training.md
          - records.md
          - samplers.md
      - Other fields:
          - xarray.md
          - interference.md
          - stacking.md
          - pyfai.md
      - Going further:
          - Clusters and Slurm: clusters.md
          - opencl.md
          - systems.md
          - plugins.md
          - examples.md
  - Explanation:
      - data.md
      - frames.md
      - memory.md
      - percentiles.md
      - performance.md
      - architecture.md
  - Reference:
      - Python:
          - reference/files.md
          - reference/data.md
          - reference/statistics.md
          - reference/looking.md
          - reference/tomography.md
          - reference/training.md
          - reference/samplers.md
          - reference/running.md
      - command-line.md
      - record-formats.md
      - changelog.md
      - contributing.md
