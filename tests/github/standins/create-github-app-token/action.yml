name: Stand-in for actions/create-github-app-token
description: Hands back the private key as the token, if it looks like one.
inputs:
  client-id: {required: true}
  private-key: {required: true}
  permission-actions: {}
  permission-pull-requests: {}
outputs:
  token:
    value: ${{ steps.mint.outputs.token }}
runs:
  using: composite
  steps:
    - id: mint
      shell: bash
      env:
        KEY: ${{ inputs.private-key }}
      run: |
        [[ $KEY == ghs_* ]]
        echo "token=$KEY" >> "$GITHUB_OUTPUT"
