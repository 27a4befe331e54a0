name: Book

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: book-${{ github.ref }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      # A runner has no GPU, and is promised only 14 GB of disk.
      TORCH_INDEX: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run
      - name: Write the address into the site
        if: github.event_name != 'pull_request'
        run: make site
        env:
          BOOK_ADDRESS: ${{ vars.BOOK_ADDRESS }} # unset, it is this repository
      - uses: actions/upload-artifact@v7
        if: github.event_name != 'pull_request'
        with:
          name: site
          path: _build/site
          include-hidden-files: true

  # Colab opens notebooks from a branch. The branch also remembers the wheels of earlier versions.
  branch:
    needs: test
    if: github.event_name != 'pull_request' && github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: site
          path: _build/site
      - name: Push to gh-pages, and add its earlier wheels to the site
        run: |
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR@users.noreply.github.com"
          PYTHONPATH=tools python3 -m book_tools.push origin
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/site

  # A push made with GITHUB_TOKEN starts no Pages build, so the site is deployed as an artifact.
  pages:
    needs: branch
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
