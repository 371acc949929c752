name: Scheduled builds

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# One at a time, because each run continues the MLflow store that the last one saved.
concurrency:
  group: builds-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Make room for the cache and the builds
        if: ${{ runner.environment == 'github-hosted' }}
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install
        run: make install
      - name: Install the data that recipes/fashion-prune.yaml reads
        run: |
          sudo apt-get update
          sudo apt-get install --yes dataset-fashion-mnist

      # Run folders are never restored, so any `latest` below is a run that passed in this job.
      - name: Restore the stage cache and the downloaded models
        uses: actions/cache/restore@v5
        with:
          path: |
            artifacts/.cache
            artifacts/.models
          key: stages-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: stages-
      - name: Restore the MLflow store
        uses: actions/cache/restore@v5
        with:
          path: artifacts/.mlflow
          key: mlflow-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: mlflow-
      - name: Migrate the store, if MLflow has a newer schema
        run: |
          if [ -f artifacts/.mlflow/mlflow.db ]; then
            .venv/bin/mlflow db upgrade sqlite:///artifacts/.mlflow/mlflow.db
          fi

      # This appends each recipe's summary to the job's. Any exit code but 0 fails the job.
      - name: Build every recipe
        id: build
        timeout-minutes: 160
        env:
          # Where downloaded models go, and those that a recipe trains for itself.
          XDG_CACHE_HOME: ${{ github.workspace }}/artifacts/.models
          MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
        run: .venv/bin/deploy run recipes/*.yaml

      # The runner's disk is about to go, so a run that MLflow still lacks fails the job.
      - name: Log what MLflow missed
        if: ${{ !cancelled() && steps.build.outcome != 'skipped' }}
        env:
          MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
        run: .venv/bin/deploy sync

      - name: Collect the reports of all runs and the builds of those that passed
        id: collect
        if: ${{ !cancelled() && steps.build.outcome != 'skipped' }}
        run: |
          shopt -s nullglob
          mkdir -p "$RUNNER_TEMP/builds" "$RUNNER_TEMP/reports"
          for manifest in artifacts/*/*/manifest.json; do
            run=$(dirname "$manifest")
            name=$(basename "$(dirname "$run")")
            if [ -L "$run" ]; then
              cp -RL "$run" "$RUNNER_TEMP/builds/$name"
            else
              mkdir -p "$RUNNER_TEMP/reports/$name"
              cp "$run"/{manifest.json,report.html,summary.md,junit.xml} "$RUNNER_TEMP/reports/$name"
            fi
          done
      - name: Upload the builds
        if: ${{ !cancelled() && steps.collect.outcome == 'success' }}
        uses: actions/upload-artifact@v6
        with:
          name: builds
          path: ${{ runner.temp }}/builds
          retention-days: 14
          overwrite: true
      - name: Upload the reports
        if: ${{ !cancelled() && steps.collect.outcome == 'success' }}
        uses: actions/upload-artifact@v6
        with:
          name: reports
          path: ${{ runner.temp }}/reports
          overwrite: true

      # The store keeps its figures, reports and registered models. The builds went up above.
      - name: Trim what is saved
        id: trim
        if: ${{ !cancelled() && steps.build.outcome != 'skipped' }}
        run: |
          .venv/bin/deploy cache --max-gb 7
          rm -rf artifacts/.mlflow/mlartifacts/*/artifacts/build
      - name: Save the stage cache and the downloaded models
        if: ${{ !cancelled() && steps.trim.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: |
            artifacts/.cache
            artifacts/.models
          key: stages-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Save the MLflow store
        if: ${{ !cancelled() && steps.trim.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: artifacts/.mlflow
          key: mlflow-${{ github.run_id }}-${{ github.run_attempt }}

      # A bad recipe or a failed install leaves no summary of its own.
      - name: Say that the build failed
        if: ${{ failure() }}
        run: |
          echo "::error title=Scheduled builds failed::See the summary and the step that failed."
          {
            echo "## ❌ Scheduled builds failed"
            echo "Only the builds of recipes that passed were uploaded. The log has the cause."
          } >> "$GITHUB_STEP_SUMMARY"
