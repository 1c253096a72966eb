# The release gate. A release workflow can call this one and list it under `needs:`.
name: cinn-diff release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      previous:
        description: The previous release's Paddle, as a requirement or a wheel URL
        required: false
  workflow_call:

permissions: {}

jobs:
  measure:
    uses: ./.github/workflows/cinn-diff-measure.yml # zizmor: ignore[self-repository]
    permissions:
      actions: read
      contents: read
      pull-requests: read

  # On a hosted runner, so that the GPU runners never hold a token that can write.
  gate:
    needs: measure
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # the results
      contents: read # the config
      statuses: write # cinn-diff/release
    steps:
      - uses: example/cinn-diff@0df49a7000000000000000000000000000000000
      - run: cinn-diff gate --measured --out "$RUNNER_TEMP/out"
        env:
          GITHUB_TOKEN: ${{ github.token }}
