# Writes the comment, the status and the label. It never checks out or runs a pull request's code.
name: cinn-diff publish

# This is the one event that can write for a fork. What the run uploaded is read as data, with a size limit.
on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [cinn-diff measure, cinn-diff relay]
    types: [requested, in_progress, completed]

permissions: {}

jobs:
  publish:
    # A measure run matters when it starts and when it ends. A re-run sends no `requested`.
    if: >-
      (github.event.action == 'completed' && github.event.workflow_run.conclusion != 'skipped')
      || (github.event.workflow_run.name == 'cinn-diff measure'
      && (github.event.action == 'requested' || github.event.workflow_run.run_attempt > 1))
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # One writer at a time for a branch, commands included. GitHub drops all but the last waiting job,
    # which loses nothing: each job does everything that is outstanding.
    concurrency:
      group: cinn-diff-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}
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
      - run: cinn-diff publish
        env:
          GITHUB_TOKEN: ${{ github.token }}
          CINN_DIFF_APP_TOKEN: ${{ steps.app.outputs.token }}
