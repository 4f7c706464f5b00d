name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  cage:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - if: runner.os == 'Linux'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update && sudo apt-get install -y tmux strace
      - if: runner.os == 'macOS'
        run: brew install tmux
      - run: go test ./cmd/belay/portable ./internal/cage/...
