name: Stand-in for actions/upload-artifact
description: Copies to a folder, because act's artifact server does not work with the real action.
inputs:
  name: {default: artifact}
  archive: {default: "true"}
  path: {required: true}
  if-no-files-found: {default: warn}
  compression-level: {}
  retention-days: {}
  overwrite: {default: "false"}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FROM: ${{ inputs.path }}
        ARCHIVE: ${{ inputs.archive }}
        OVERWRITE: ${{ inputs.overwrite }}
      run: |
        [ -e "$FROM" ] || exit 0
        if [ "$ARCHIVE" = false ]; then NAME="$(basename "$FROM")"; fi
        to="$ARTIFACT_STORE/$GITHUB_RUN_ID/$NAME"
        if [ "$OVERWRITE" = true ]; then rm -rf "$to"; fi
        mkdir -p "$(dirname "$to")"
        # Fails when the name is taken, as the real action does.
        mkdir "$to"
        if [ -d "$FROM" ]; then cp -r "$FROM/." "$to"; else cp "$FROM" "$to"; fi
