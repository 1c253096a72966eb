name: Stand-in for actions/download-artifact
description: Copies from the folder that the upload stand-in fills.
inputs:
  name: {}
  pattern: {}
  merge-multiple: {}
  run-id: {}
  github-token: {}
  path: {required: true}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        PATTERN: ${{ inputs.pattern }}
        MERGE: ${{ inputs.merge-multiple }}
        RUN: ${{ inputs.github-token && inputs.run-id || github.run_id }}
        TO: ${{ inputs.path }}
      run: |
        mkdir -p "$TO"
        if [ -n "$NAME" ]; then
          cp -r "$ARTIFACT_STORE/$RUN/$NAME/." "$TO"
        else
          [ "$MERGE" = true ]
          shopt -s nullglob
          for artifact in "$ARTIFACT_STORE/$RUN/"$PATTERN; do cp -r "$artifact/." "$TO"; done
        fi
