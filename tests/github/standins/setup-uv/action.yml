name: Stand-in for astral-sh/setup-uv
description: Puts the tests' own uv on the PATH, because act has no network.
inputs:
  version: {}
  enable-cache: {}
  working-directory: {}
  ignore-empty-workdir: {}
runs:
  using: composite
  steps:
    - shell: bash
      # LEFTOVERS stands for what earlier jobs in a container left on a runner that lasts.
      run: |
        echo "$UV_FOLDER" >> "$GITHUB_PATH"
        if [ -n "$LEFTOVERS" ] && [ "$GITHUB_JOB" = measure ]; then cp -r "$LEFTOVERS/." "$RUNNER_TEMP"; fi
