# Copy to .gitlab-ci.yml. The store is in a bucket.
# Turn on "Pipelines must succeed", so that the whole pipeline is the required check.
# Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION as CI/CD variables, and let only the
# default branch have credentials that can write.
variables:
  # PLACEHOLDER: where your copy of shardctl lives, as a git URL or a file:// path.
  SHARDCTL_COPY: git+https://YOUR-GIT-HOST/YOUR-ORG/shardctl.git
  # PLACEHOLDER: where the store stays.
  SHARDCTL_STORE: s3://YOUR-BUCKET/shardctl/tests

# Without these rules, a job that you add could start a merge request pipeline that has no tests, and
# GitLab would check only that one. With them, a push starts one pipeline, and the tests are in it.
workflow:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS
      when: never
    - when: always

stages: [plan, test, merge]

default:
  image: python:3.12
  before_script:
    - python -m pip install "shardctl[cloud] @ $SHARDCTL_COPY"

# All shards follow this plan, whatever other pipelines add to the store before one is retried.
plan:
  stage: plan
  script:
    - python -m pip install --editable . # Whatever your tests need.
    - shardctl plan --shards 4 --out .shardctl/plan.json
  artifacts:
    paths: [.shardctl/plan.json]

test:
  stage: test
  parallel: 4 # As many as the plan has shards.
  script:
    - python -m pip install --editable .
    - shardctl run --shard auto --plan .shardctl/plan.json
  artifacts:
    when: always
    paths: [.shardctl/runs/*/*.jsonl]

merge:
  stage: merge
  when: always
  script:
    - if [ "$CI_COMMIT_BRANCH" != "$CI_DEFAULT_BRANCH" ]; then export SHARDCTL_NO_UPDATE=true; fi
    - shardctl merge --junit report.xml
  artifacts:
    when: always
    reports:
      junit: report.xml
