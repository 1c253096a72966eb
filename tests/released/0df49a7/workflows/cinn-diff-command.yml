# Answers /cinn-diff comments. It never checks out or runs a pull request's code.
name: cinn-diff command

# Editing or deleting a comment takes back a hold or an approval.
# Anyone can start this: the text is parsed as data, and the sender's permission is asked of the API.
on: # zizmor: ignore[dangerous-triggers]
  issue_comment:
    types: [created, edited, deleted]

permissions: {}

jobs:
  acknowledge:
    if: >-
      github.event.issue.pull_request && github.event.comment.user.type != 'Bot'
      && (contains(github.event.comment.body, '/cinn') || contains(github.event.comment.body, '／cinn')
      || contains(github.event.changes.body.from, 'cinn'))
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      pull-requests: write # the reaction
    outputs:
      group: ${{ steps.acknowledge.outputs.group }}
    steps:
      - uses: example/cinn-diff@0df49a7000000000000000000000000000000000
      - id: acknowledge
        run: cinn-diff command --acknowledge
        env:
          GITHUB_TOKEN: ${{ github.token }}

  answer:
    needs: acknowledge
    if: needs.acknowledge.outputs.group != ''
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # The publish workflow's group for this branch.
    concurrency:
      group: ${{ needs.acknowledge.outputs.group }}
    permissions:
      actions: write # read the results; re-run and cancel the measure workflow
      contents: read # the base branch's config
      pull-requests: write # comments, reactions and the label
      statuses: write # the required check
    steps:
      - uses: example/cinn-diff@0df49a7000000000000000000000000000000000
      # Optional. A label set with an App's token wakes other workflows.
      - id: app
        if: vars.CINN_DIFF_APP_CLIENT_ID != ''
        uses: actions/create-github-app-token@1b10c78c7865c340bc4f6099eb2f838309f1e8c3 # v3.1.1
        with:
          client-id: ${{ vars.CINN_DIFF_APP_CLIENT_ID }}
          private-key: ${{ secrets.CINN_DIFF_APP_PRIVATE_KEY }}
          permission-actions: write
          permission-pull-requests: write
      - run: cinn-diff command
        env:
          GITHUB_TOKEN: ${{ github.token }}
          CINN_DIFF_APP_TOKEN: ${{ steps.app.outputs.token }}
