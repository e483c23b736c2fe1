site_name: mssr-stats
site_description: Model selection for Gaussian mixtures, Kriging and super-resolution

exclude_docs: "*.py"

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false, warnings: false }
            extensions: [docs/reference.py]
            filters: ["!^_"]
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_source: false

markdown_extensions: [tables, pymdownx.superfences, { toc: { permalink: true } }]

nav:
  - index.md
  - Coming from another package: coming-from.md
  - Data:
      - formulas.md
      - tables.md
      - datasets.md
      - saved-models.md
  - Mixtures:
      - groups.md
      - mixtures.md
      - shapes.md
      - columns.md
      - criteria.md
      - criterion-studies.md
      - inference.md
      - regression.md
      - latent-class-studies.md
      - untidy-data.md
      - discriminant.md
      - after-the-fit.md
  - Choosing a regression: choosing-a-regression.md
  - Maps:
      - variograms.md
      - kriging.md
      - kriging-joint.md
      - kriging-maps.md
      - kriging-methods.md
  - Video:
      - video.md
      - stabilization.md
      - backgrounds.md
      - segmentation.md
      - tracking.md
      - live.md
  - Super-resolution:
      - registration.md
      - super-resolution.md
      - compressed-video.md
      - classical-methods.md
      - enhance.md
      - distillation.md
  - Reference:
      - api.md
      - running.md
      - limits.md
      - benchmarks.md
      - papers.md
      - architecture.md
