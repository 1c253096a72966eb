name: cinn-diff
description: Puts the cinn-diff command on the PATH, in an environment of its own that holds no Paddle.
branding:
  icon: check-square
  color: blue

runs:
  using: composite
  steps:
    - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      with:
        version: "0.13.15"
        # Jobs that can write must not restore anything that another job saved.
        enable-cache: false
        working-directory: ${{ runner.temp }}
        ignore-empty-workdir: true
    - name: Install cinn-diff
      shell: bash
      # The folder added to the PATH is made here, and holds one link.
      run: | # zizmor: ignore[github-env]
        source="$(cd "$GITHUB_ACTION_PATH" && pwd)"
        home="$(mktemp -d "$RUNNER_TEMP/cinn-diff.XXXXXX")"
        # Away from the checkout, whose uv.toml or pyproject.toml could name another index.
        cd "$home"
        uv venv --quiet --python '>=3.10' env
        uv pip install --quiet --python env --refresh-package cinn-diff \
          --constraints "$source/.github/constraints.txt" "$source"
        mkdir bin
        ln -s "$home/env/bin/cinn-diff" bin/
        echo "$home/bin" >> "$GITHUB_PATH"
