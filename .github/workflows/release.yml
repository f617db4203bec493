name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    uses: ./.github/workflows/package.yml

  install:
    needs: package
    strategy:
      matrix:
        architecture: [amd64, arm64]
    runs-on: ${{ matrix.architecture == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.architecture }}
      - name: Check that the package installs, and has the tag's version
        run: |
          sudo dpkg --install ./*.deb
          test "$(kubewright version -o short)" = "$GITHUB_REF_NAME"

  release:
    needs: install
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Attach the files to the tag's release
        run: |
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          if gh release view "$GITHUB_REF_NAME" >/dev/null; then
            gh release upload "$GITHUB_REF_NAME" --clobber ./*
          else
            [[ $GITHUB_REF_NAME == *-* ]] && prerelease=true || prerelease=false
            gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$prerelease" ./*
          fi
