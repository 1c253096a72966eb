# The words of the generated reference. Names, types and defaults come from the code.
# After an edit, run: python docs/generate_reference.py

config:
  - title: Top-level keys
    place: top
    intro: Paths are relative to the config file, or absolute.
    keys:
      version: The version of the file format.
      models: The [models](#keys-of-a-model) to check.
      known_failures: >-
        [Known failures](#known-failures) of the whole suite: a list, or the file that `cinn-diff accept` keeps.
      search_budget: >-
        Seconds that all searches for failing ops in one run share. The searches for known failures, and in small cases, are not limited.

  - title: Keys of a model
    place: model
    intro: A model has a `name` and exactly one source, from `builtin` to `calls`. See [Add a model](models.md).
    keys:
      name: The name in reports.
      builtin: A [builtin model](#builtin-models).
      file: A [model file](models.md#a-model-file), a [unittest file](models.md#a-unittest-file), or a glob of them.
      script: A shell or Python [script](models.md#a-script) that uses `to_static`.
      module: "The same for `python -m MODULE`. `script: python -m MODULE` also works."
      graphnet: A GraphNet sample folder, or a glob of them, which gives the rows `name[sample]`.
      saved: The prefix that was passed to `paddle.jit.save`, or a folder with one export.
      ops: "`all`, `changed` or a list of ops, for [the sweep](sweep.md#the-sweep)."
      generated: "[Generated graphs](sweep.md#generated-graphs). A number sets `count`."
      generated.count: How many graphs.
      generated.seed: "Default: the model's `seed`."
      generated.ops: Each graph holds one of these ops.
      schedules: "`all` or a list of [regimes](cinn.md#schedules)."
      calls: A file of [traced calls](sweep.md#traced-calls).
      options: Keyword arguments of a builtin model, or of a file's `build()`.
      world_size: How many [ranks](models.md#several-ranks) run a `builtin` or `file` model.
      args: The arguments of a `script` or `module`. Text is split as by a shell.
      cwd: "The folder in which it runs. Default: the script's folder, or the config's for a `module`."
      inputs: A `.npz` file of inputs for `saved`. Without it, inputs are generated, and a note gives their sizes.
      cases_per_op: How many cases `ops` draws for each op.
      dtype: Runs the cases of `ops`, `generated` or `schedules` in [half precision](models.md#half-precision).
      max_elements: "A traced call with larger inputs or results is unsupported. Default: 1,000,000."
      known_failure: The [known failures](#known-failures) of this model.
      skip: The reason [not to run it](models.md#globs-and-skip), or a reason for each pattern.
      cost: Roughly how many seconds it takes, to balance shards and jobs.

  - title: Measuring keys
    place: top
    intro: |
      Set these at the top level, on a model, or both. A model's `tolerance`, `timeout`, `speed` and environments
      merge with the top level's, entry by entry. Its other keys replace the top level's.
    keys:
      baseline: The reference [pipeline](#pipelines).
      candidate: The pipeline under test.
      passes: The passes of the `passes` pipeline, in order. Text is split at commas, semicolons and spaces.
      deny_ops: Ops that CINN leaves to plain kernels (`FLAGS_deny_cinn_ops`).
      mode: >-
        `train` also compares gradients and updated buffers. Without `mode`, a script or a test trains if its
        own code does, and `ops`, `generated` and `calls` train if both pipelines can.
      device: Where the models run.
      seed: For generated weights, inputs and output gradients.
      tolerance: See [Tolerance](#tolerance). A number sets `rtol` and `atol`.
      tolerance.rtol: The relative tolerance for every dtype.
      tolerance.atol: The absolute tolerance for every dtype.
      tolerance.float16: "`rtol` and `atol` for this dtype. They override the two keys above."
      tolerance.bfloat16: The same.
      tolerance.float32: The same.
      tolerance.float64: The same.
      noise: Tolerate errors of the size of the model's own [noise](verdict.md#noise).
      second_set: Also compare on a [second input set](verdict.md#more-inputs), and on small inputs.
      excuse_base_faults: A [pre-existing failure](verdict.md#new-known-pre-existing-or-fixed) counts as a known failure.
      min_compiled_share: Under SOT or in a script, a row is `not_compiled` if a smaller share of its weight tensors reached a graph.
      amp: Run under [AMP](models.md#half-precision).
      amp.level: The AMP level.
      amp.dtype: The half type.
      loss_curve: >-
        [Train both sides](models.md#loss-curves). A number sets `steps`; `0` or `off` disables it.
        Default: on for a script that trains, and off for other models.
      loss_curve.steps: How many optimizer steps each side makes.
      loss_curve.optimizer: Not for a script.
      loss_curve.learning_rate: Not for a script.
      steps: How many steps of a [script](models.md#a-script) are captured and get every check.
      timeout: Deadlines in seconds. A number sets all three.
      timeout.capture: To record the model's programs.
      timeout.compile: To compile one program. For cases it is 30, except under `cinn`.
      timeout.run: To run one program. For cases it is 15, except under `cinn`.
      env: >-
        Environment variables for both sides. Put `FLAGS_*` here, because those of the shell are dropped.
        Flags that switch a compiler on are ignored, with a note.
      baseline_env: The same, for the baseline.
      candidate_env: The same, for the candidate.
      batch_sizes: Each entry gives a row. See [Input sizes](models.md#input-sizes).
      shapes: The same, with whole shapes.
      dynamic: Compile once, with unknown sizes where the entries differ.
      full_graph: "`off` traces with SOT."

  - title: Speed
    place: top
    intro: |
      These are measuring keys too. The keys after `speed.rounds` set *speed gates*, which can fail a row.
      Without a gate, speed only informs. With a base, a failed gate is marked as new, pre-existing or fixed.
    keys:
      speed: "`speed: off` skips timing."
      speed.enabled: Gates need it.
      speed.rounds: Timing rounds.
      speed.min_relative_speed: >-
        Fails if the whole confidence interval is below this; `1` means no slower. It holds against the baseline
        and, without the next key, against the base.
      speed.min_speed_against_base: The same, only against the candidate on the base.
      speed.max_first_call: Seconds for tracing, compiling and the first run.
      speed.max_first_call_against_base: The same, as a multiple of the base's. Each is timed once, so leave room.
      speed.no_recompiles: Fails if a model compiles again for shapes that it should cover.
      speed.allow_old_failures: A gate that the base also fails does not fail the row.

  - title: Known failures
    place: known failure
    intro: |
      An entry covers only a located fault that matches all of its keys. The rest of the model is checked with
      that fault bypassed, and must pass. The report names the entries that no longer match.
      The file of `known_failures` holds `version: 1` and a list under `known_failures`. A missing file is an empty list.
    keys:
      op: The first failing op, with or without `pd_op.`. Required.
      reason: Shown in the report.
      phase: Where the op fails.
      symptom: How it fails.
      layer: One or more whole parts of the layer path. `*` is allowed.
      slice: The ops of the failing subgraph, in order.
      message: Words of a crash's message. Numbers and punctuation are ignored.
      signal: What ended the process. Any other end matches too.
      candidate: Only under this pipeline. With `cases`, the entry holds in any row once none of its `rows` is in the config.
      rows: Only in these rows.
      cases: Only in the cases with these labels.
      drawn: "How many cases each series had, as in `lerp 0: 48`. The entry also holds in cases drawn after those."
      in_a_pack: It also holds for other cases that fail only together, because chance decides which cases share a [pack](sweep.md#packs).
      any_error: In the listed `cases`, any crash, hang or wrong inferred shape at the op is expected. Wrong values are not.
      any_fault: The results of the listed `cases` vary between runs, so any fault of those cases is expected.
      places: At most this many places in one model.
      unstable: It also holds if the candidate's results vary between runs.
      max_error: The tolerance with which the fault would pass. Ten times that error is a new fault.
      sizes: >-
        How wrong the fault was, by case or place, and then by `output`, `gradient` or `updated`.
        [A worse fault is new](verdict.md#new-known-pre-existing-or-fixed).
      sizes.wrong: Elements out of tolerance.
      sizes.nans: Elements that are not finite on one side only.
      sizes.max_error: The largest error.
      sizes.rms_error: The rms error.
      sizes.detail: The two shapes or dtypes.
      example: For people who review the entry.

  - title: Keys of the bot
    place: top
    intro: These top-level keys steer [the workflows](deployment.md).
    keys:
      paths: >-
        `.gitignore` patterns that make a PR a compiler PR. Both names of a renamed file count. A PR whose file
        list GitHub cannot give in full counts too.
      shards: Jobs in the Actions matrix.
      jobs: "Models at a time in each shard. Default: as for `run --jobs`."
      templates: A folder of [your own templates](results.md#your-own-templates), read from the base branch.
      automerge.label: The name of [the label](pr-commands.md#the-label).
      automerge.mode: "`remove-only` never adds the label."
      automerge.allow_known_failures: Grant the label although a known failure still occurs.
      automerge.allow_base_faults: The same, only for pre-existing failures of cases. `init` sets it.
      automerge.protected: >-
        Patterns of more files that count as model files, such as helpers, the build script or a copy of cinn-diff.
      paddle.wheel: The URL of [the Paddle under test](deployment.md#the-paddle-under-test), with `{sha}` and optionally `{pr}`.
      paddle.artifact: The name of an artifact with the wheel, from another workflow's run on the same commit.
      paddle.build: A shell command that runs once in the checkout, and leaves one wheel in `$WHEEL_DIR`.
      paddle.requirement: A fixed release, such as `paddlepaddle==3.3.1`.
      paddle.base: "[The base](deployment.md#the-base): a requirement, or a wheel URL that may hold `{base_sha}` and `{base_branch}`."
      paddle.wait_minutes: How long `plan` waits for the wheels.
      paddle.workflow: >-
        The workflow file that builds the wheel. The wait ends if it fails. Without it, the wait for an artifact
        ends once all other workflows have ended and one has failed; `none` disables that.
      paddle.job: The job of that workflow.
      paddle.python: >-
        The Python of the new environment. Default: the wheel's version. With no wheel, the interpreter of the
        runner's Paddle (`python3`).
      paddle.index: Another package index, for the wheel's CUDA libraries.
      paddle.requirements: More packages that the models need.
      release.config: "The config of the release suite. Default: this file."
      release.wheel: The release's wheel, as a URL with `{tag}`, `{version}` (the tag without `v`) or `{sha}`.
      release.previous: The previous release, as a requirement or a wheel URL.
      nightly.minutes: How long `explore` runs each night.
      nightly.wheel: The wheel of a commit on the default branch, as a URL with `{sha}`.
      nightly.labels: Added to the tracking issue when it opens, and with each new fault.
      nightly.assignees: The same.

cli:
  steps: "[The workflows](workflows.md) call these. `--help` explains their options."
  # For the options that have no help in the code.
  options:
    --config: The config file.
    --out: The output folder.
    --baseline: The reference pipeline.
    --seed: The same seed gives the same graphs.
  # Each follows the command's own help.
  notes:
    init: See [Set up](deployment.md#set-up).
    run: See [Runs on a machine](running.md).
    recheck: See [Confirm the fix](failures.md#confirm-the-fix).
    accept: See [If you cannot fix it now](failures.md#if-you-cannot-fix-it-now).
    doctor: See [Check a runner](deployment.md#check-a-runner).
    explore: Give `--count` or `--minutes`. A run that is stopped early keeps what it found, and cannot pass.
    changed: >-
      It needs a checkout of Paddle, but no config and no installed Paddle. `--since origin/develop...` leaves
      out what that branch gained after yours left it.
    diff: It writes `base.diff`. It exits with 0 even if ops differ, and with 2 if it could not compare.
    compare: See [Tensor dumps](dumps.md).
    merge: See [Shards](running.md#shards).
    gate: See [The release gate](workflows.md#the-release-gate).
