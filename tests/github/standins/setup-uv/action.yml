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
      run: echo "$UV_FOLDER" >> "$GITHUB_PATH"
