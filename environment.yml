# Builds Spool without root, from conda-forge's newest packages. See docs/installing.md.
name: spool
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - pkg-config
  - tbb-devel
  - libhwy
  - eigen
  - fmt
  - nlohmann_json
  - zlib
  - libzip
  - protozero
  - libboost-headers
  # For the examples and the tests.
  - cli11
  - dlpack
  - doctest
