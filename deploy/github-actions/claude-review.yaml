# Copy to .github/workflows/, and set the variables and secrets that it names.
name: Claude review

on: pull_request

permissions:
  contents: read
  pull-requests: write

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5

      - name: Install tailspan
        env:
          SOURCE_URL: ${{ vars.TAILSPAN_GIT_URL }}
        run: cargo install --locked --git "$SOURCE_URL" tailspan

      - uses: anthropics/claude-code-action@v1
        # On the step, so that a run which hangs still leaves time for the export.
        timeout-minutes: 30
        env:
          # The action stops Claude Code at its first result, which would cut off a subagent in the background.
          CLAUDE_CODE_DISABLE_BACKGROUND_TASKS: "1"
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          prompt: |
            REPO: ${{ github.repository }}
            PR NUMBER: ${{ github.event.pull_request.number }}

            Review this pull request, and post your review with `gh pr comment`.
          claude_args: |
            --forward-subagent-text --thinking-display summarized
            --allowedTools "Bash(gh pr view:*),Bash(gh pr diff:*),Bash(gh pr comment:*)"

      # The action writes no output file if it is cancelled or times out. The transcripts are always there.
      - name: Export the trace
        if: always()
        env:
          TAILSPAN_ENDPOINT: ${{ vars.OTLP_ENDPOINT }}
          TAILSPAN_TRACE_URL: ${{ vars.JAEGER_URL }}/trace/{trace_id}
          TAILSPAN_ALERT_WEBHOOK: ${{ secrets.ALERT_WEBHOOK }}
          OTEL_EXPORTER_OTLP_HEADERS: ${{ secrets.OTLP_HEADERS }}
          OTEL_RESOURCE_ATTRIBUTES: vcs.repository.name=${{ github.repository }},cicd.pipeline.run.id=${{ github.run_id }}
        run: tailspan export ~/.claude/projects --fail-on-subagent-error
