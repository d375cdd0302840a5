name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # As root on Debian, .ci/run installs the packages that it needs.
    container:
      image: debian:12
      # Spill files go to the runner's disk.
      volumes: [/var/tmp]
      # Docker's default filter refuses the `setarch -R` that the sanitizers run under.
      options: --init --shm-size 2g --security-opt seccomp=unconfined
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: .ci/run
