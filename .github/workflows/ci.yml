name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/payonce
          key: programs-${{ hashFiles('tools/payonce/local/downloads.py', 'deploy/checks/test_files.py') }}
      - run: .ci/run

  containers:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test ARGS="--containers tests/integration"

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    defaults:
      run:
        working-directory: deploy
    steps:
      - uses: actions/checkout@v4
      - run: sed "s/PASSWORD=$/PASSWORD=$(openssl rand -hex 24)/" example.env > .env
      - run: docker compose build
      - run: docker compose up --wait --wait-timeout 300
      - if: failure()
        run: docker compose logs
