site_name: uqpop
site_description: Bayesian inference for one individual, with a prior learned from its population
theme: readthedocs
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

# With --strict, a page left out of the nav or a link to a missing heading fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # One entry may describe several parameters, whose types are in the signature.
            docstring_options: { warn_missing_types: false }
            extensions: [docs/grouped_parameters.py]
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - One part: tutorial.md
      - A fleet: fleet-tutorial.md
  - How to:
      - own-model.md
      - surrogates.md
      - Run on a cluster: clusters.md
      - real-fleets.md
      - whole-curves.md
      - Describe the noise: noise.md
      - Calibrate a wrong model: model-error.md
      - fleets.md
      - Forecast and decide: decisions.md
      - Cross-validate: cross-validation.md
      - Choose what to measure: what-to-measure.md
  - Explanation:
      - method.md
      - migrating.md
      - architecture.md
  - Reference:
      - api.md
      - reference.md
      - study-file.md
      - commands.md
      - programs.md
      - tables.md
      - pictures.md
      - surrogate-methods.md
      - Samplers: choosing-a-method.md
      - dogbone.md
      - performance.md
      - formats.md
