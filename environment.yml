# What pip cannot supply: the finite-element libraries, CalculiX for its study, and the compiled
# packages that must share their BLAS. `./run` adds uqpop and its other dependencies with pip.
name: uqpop
channels:
  - conda-forge
dependencies:
  - python=3.12
  - calculix
  - fenics-dolfinx=0.11
  - petsc4py
  - python-gmsh
  - matplotlib-base
  - numba
  - numpy>=2,<2.4
  - pandas
  - scikit-learn
  - scipy
  - pip
