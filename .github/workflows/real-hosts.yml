name: Real hosts

on:
  push:
    branches: [main]
  schedule:
    # New patch releases of Kubernetes can break what has not changed here.
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    uses: ./.github/workflows/package.yml

  versions:
    needs: package
    runs-on: ubuntu-24.04
    outputs:
      minors: ${{ steps.ask.outputs.minors }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: amd64
      - id: ask
        run: |
          chmod +x kubewright-linux-amd64
          echo "minors=$(./kubewright-linux-amd64 version -o json | jq -c .kubernetesVersions)" >>"$GITHUB_OUTPUT"

  stories:
    needs: versions
    strategy:
      fail-fast: false
      matrix:
        minor: ${{ fromJSON(needs.versions.outputs.minors) }}
        architecture: [amd64, arm64]
    runs-on: ${{ matrix.architecture == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 60
    env:
      MINOR: ${{ matrix.minor }}
      MINORS: ${{ needs.versions.outputs.minors }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: dist
      - name: Run the stories on the newest patch release, after an upgrade from the minor version before
        run: |
          sudo dpkg --install dist/*.deb
          newest() { curl --fail --silent --show-error --location "https://dl.k8s.io/release/stable-$1.txt" | tr -d v; }
          earlier=$(jq -r --arg minor "$MINOR" '.[:index($minor)] | last // empty' <<<"$MINORS")
          from=()
          [[ -z $earlier ]] || from=(--from "$(newest "$earlier")")
          sudo scripts/real-host --disposable "${from[@]}" "$(newest "$MINOR")"
