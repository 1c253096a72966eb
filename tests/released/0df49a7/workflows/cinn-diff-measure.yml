# Runs the pull request's code, so it has no secrets and can write nothing. Only numbers leave it.
# Keep the file's name and the workflow's: the other cinn-diff workflows find it by them.
name: cinn-diff measure

# No `paths:` filter: it would leave the required status pending on other pull requests. `plan` filters.
on:
  pull_request:
  merge_group:
  workflow_call:

permissions: {}

concurrency:
  group: cinn-diff-measure-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      actions: read # look for the wheel's artifact
      contents: read # the base branch's config
      pull-requests: read # the changed files, and a stored /cinn-diff request
    outputs:
      measure: ${{ steps.plan.outputs.measure }}
      plan: ${{ steps.plan.outputs.plan }}
      shards: ${{ steps.plan.outputs.shards }}
      attempt: ${{ steps.plan.outputs.attempt }}
      tolerant: ${{ steps.plan.outputs.tolerant }}
      build: ${{ steps.plan.outputs.build }}
      wheel-artifact: ${{ steps.plan.outputs.wheel-artifact }}
      wheel-run: ${{ steps.plan.outputs.wheel-run }}
    steps:
      - uses: example/cinn-diff@0df49a7000000000000000000000000000000000
      - id: plan
        run: cinn-diff plan --out "$RUNNER_TEMP/out"
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - name: Pass on the reason, if there are no results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: cinn-diff-problem-${{ github.run_attempt }}-plan
          path: ${{ runner.temp }}/out/problem.txt
          if-no-files-found: ignore

  build:
    needs: plan
    if: needs.plan.outputs.build == 'true'
    runs-on: [self-hosted, gpu]
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: example/cinn-diff@0df49a7000000000000000000000000000000000
      - run: cinn-diff build --wheels "$RUNNER_TEMP/wheel" --out "$RUNNER_TEMP/out"
        env:
          CINN_DIFF_PLAN: ${{ needs.plan.outputs.plan }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ needs.plan.outputs.wheel-artifact }}
          path: ${{ runner.temp }}/wheel
          compression-level: 0
          retention-days: 3
          overwrite: true
      - name: Pass on the reason, if there are no results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: cinn-diff-problem-${{ github.run_attempt }}-build
          path: ${{ runner.temp }}/out/problem.txt
          if-no-files-found: ignore

  measure:
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.outputs.measure == 'true' && needs.build.result != 'failure' }}
    runs-on: [self-hosted, gpu]
    permissions:
      actions: read # download the wheel's artifact
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards || '[1]') }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: example/cinn-diff@0df49a7000000000000000000000000000000000
      - if: needs.plan.outputs.wheel-artifact != ''
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ needs.plan.outputs.wheel-artifact }}
          run-id: ${{ needs.plan.outputs.wheel-run }}
          github-token: ${{ github.token }}
          path: ${{ runner.temp }}/wheel
      # The limit is on the step, so that what has finished by then is still uploaded.
      - run: cinn-diff measure --shard "$SHARD" --wheels "$RUNNER_TEMP/wheel" --out "$RUNNER_TEMP/out/$SHARD"
        timeout-minutes: 330
        # A run on request must not turn the pull request's checks red, and a release is judged by its gate.
        continue-on-error: ${{ needs.plan.outputs.tolerant == 'true' }}
        env:
          CINN_DIFF_PLAN: ${{ needs.plan.outputs.plan }}
          SHARD: ${{ matrix.shard }}
      # Named after the attempt that planned: "Re-run failed jobs" keeps the other shards, a new plan does not.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: cinn-diff-shard-${{ needs.plan.outputs.attempt }}-${{ matrix.shard }}
          path: ${{ runner.temp }}/out
          retention-days: 3
          overwrite: true
      - name: Pass on the reason, if there are no results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: cinn-diff-problem-${{ github.run_attempt }}-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/out/${{ matrix.shard }}/problem.txt
          if-no-files-found: ignore

  merge:
    needs: [plan, measure]
    if: ${{ !cancelled() && needs.plan.outputs.measure == 'true' && needs.measure.result != 'skipped' }}
    runs-on: ubuntu-latest
    steps:
      - uses: example/cinn-diff@0df49a7000000000000000000000000000000000
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: cinn-diff-shard-${{ needs.plan.outputs.attempt }}-*
          merge-multiple: true
          path: ${{ runner.temp }}/shards
      - run: cinn-diff merge "$RUNNER_TEMP"/shards/*/ --out "$RUNNER_TEMP/out"
        continue-on-error: ${{ needs.plan.outputs.tolerant == 'true' }}
      - name: Upload the numbers for the publisher
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: cinn-diff-results-${{ github.run_attempt }}
          path: ${{ runner.temp }}/out/results.json
          if-no-files-found: ignore
      - name: Upload the report, JUnit XML, logs and reproducers
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: cinn-diff-${{ github.run_attempt }}
          path: ${{ runner.temp }}/out
          if-no-files-found: ignore
