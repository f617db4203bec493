name: Package

on:
  workflow_call:

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        architecture: [amd64, arm64]
    runs-on: ubuntu-24.04
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the Rust that Cargo.toml names
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal
          rustup default "$rust"
      - run: scripts/package "$ARCHITECTURE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: target/dist
          if-no-files-found: error
