# Save as .github/workflows/models.yml, with ovship.yaml at the top of the repository.
name: models

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

env:
  OVSHIP_PACKAGE: ${{ vars.OVSHIP_PACKAGE }}
  REGISTRY: ghcr.io/acme/models # yours, in lower case
  COMMIT: ${{ github.sha }}

jobs:
  list:
    runs-on: ubuntu-latest
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$OVSHIP_PACKAGE"
      - id: list
        run: |
          ovship build -f ovship.yaml --list --json > models.json
          echo "names=$(jq -c '[.models[].name]' models.json)" >> "$GITHUB_OUTPUT"

  build:
    needs: list
    runs-on: ubuntu-latest
    permissions:
      contents: read
      packages: write
    strategy:
      fail-fast: false
      matrix:
        model: ${{ fromJSON(needs.list.outputs.names) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$OVSHIP_PACKAGE"
      - env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          ovship login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      # The summary goes to the job's page, through GITHUB_STEP_SUMMARY.
      - env:
          MODEL: ${{ matrix.model }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # for gated models
        run: |
          ovship build -f ovship.yaml --only "$MODEL" --push --digest-file digests.txt
      - uses: actions/upload-artifact@v4
        with:
          name: digests-${{ strategy.job-index }}
          path: digests.txt
