self-hosted-runner:
  labels: [gpu]

paths:
  .github/workflows/pytest.yml:
    ignore:
      # actionlint 1.7 does not know `uses: $/`. scripts/check-workflows checks these steps as `./`.
      - 'specifying action "\$/.*" in invalid format'
