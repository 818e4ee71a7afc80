# Finds a change in an agent's formats before users do. It needs no key: the agents talk to a scripted model.
name: Newest agent releases

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Rust
        run: rustup default stable && rustup update stable
      - name: Allow a network namespace without root
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: tests/releases/run
      - name: Keep the recordings
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: recordings
          path: /var/tmp/tailspan-releases-*
          include-hidden-files: true
