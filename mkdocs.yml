site_name: countwise
site_description: Single-cell RNA-seq counts to embedding, clusters, markers and a report.
strict: true
use_directory_urls: false # So that the pages also open from disk.
hooks: [docs/generate.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # It would come from another host.
  navigation_depth: 2
extra_css: [manual.css]

markdown_extensions:
  - def_list
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - moving-over.md
  - Analysing:
      - run.md
      - formats.md
      - inputs.md
      - choosing.md
      - samples.md
      - integration.md
      - doublets.md
      - graph.md
      - large-data.md
  - Methods:
      - methods.md
      - count-space.md
      - sanity.md
      - dino.md
      - normalisr.md
      - factor-models.md
  - Measuring:
      - Speed and accuracy: benchmarks.md
      - comparison.md
      - benchmarking.md
      - simulators.md
  - Reference:
      - api.md
      - commands.md
      - changelog.md
  - Developing:
      - architecture.md
      - contributing.md
