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
      - clusters.md
      - real-fleets.md
      - whole-curves.md
      - noise.md
      - model-error.md
      - choosing-a-method.md
      - fleets.md
      - decisions.md
      - cross-validation.md
      - what-to-measure.md
      - pictures.md
      - dogbone.md
  - Explanation:
      - method.md
      - migrating.md
      - accuracy.md
      - performance.md
      - architecture.md
  - Reference:
      - api.md
      - reference.md
      - study-file.md
      - commands.md
      - programs.md
      - tables.md
      - formats.md
