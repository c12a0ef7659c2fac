site_name: uqpop
site_description: Bayesian inference for one individual, with a prior learned from its population
theme: readthedocs
use_directory_urls: false

# With --strict, a page left out of the nav or a link to a missing heading fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - tutorial.md
      - migrating.md
  - Offline:
      - own-model.md
      - clusters.md
      - surrogates.md
      - dogbone.md
  - Online:
      - method.md
      - whole-curves.md
      - cross-validation.md
      - what-to-measure.md
      - noise.md
      - choosing-a-method.md
      - model-error.md
      - fleets.md
      - decisions.md
      - tables.md
      - pictures.md
  - Reference:
      - api.md
      - study-file.md
      - commands.md
      - performance.md
      - formats.md
      - architecture.md
