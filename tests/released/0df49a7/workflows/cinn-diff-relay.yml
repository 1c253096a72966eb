# Does nothing but end, which wakes the publish workflow to decide the label again without a GPU.
# A fork's own events come with a token that cannot write.
name: cinn-diff relay

on:
  pull_request:
    types: [edited, converted_to_draft, ready_for_review, labeled, closed]

permissions: {}

jobs:
  relay:
    if: >-
      !github.event.pull_request.merged
      && (github.event.action != 'edited' || github.event.changes.title || github.event.changes.base)
    runs-on: ubuntu-latest
    steps:
      - run: "true"
