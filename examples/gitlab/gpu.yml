# Copy to .gitlab-ci.yml.
# Turn on "Pipelines must succeed", so that the whole pipeline is the required check.
# The plan needs no GPU: once the store holds a GPU run, it goes by that run's tests.
variables:
  # PLACEHOLDER: where your copy of shardctl lives, as a git URL or a file:// path.
  SHARDCTL_COPY: git+https://YOUR-GIT-HOST/YOUR-ORG/shardctl.git

# Without these rules, a job that you add could start a merge request pipeline that has no tests, and
# GitLab would check only that one. With them, a push starts one pipeline, and the tests are in it.
workflow:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS
      when: never
    - when: always

stages: [plan, test, merge, save]

default:
  image: python:3.12
  before_script:
    - python -m pip install "shardctl[gpu] @ $SHARDCTL_COPY"

.store: &store
  key: shardctl-store-gpu
  paths: [.shardctl/durations.*, .shardctl/reach.json]
  # Lets other branches read what the main branch saved. Whoever can push one can then write it.
  unprotect: true

# The shards take the store from this job, since another pipeline may change the cache before one
# starts or is retried.
plan:
  stage: plan
  cache:
    <<: *store
    policy: pull
  script:
    - python -m pip install --editable . # Whatever your tests need.
    - shardctl plan --shards 2 --out .shardctl/planned/plan.json
    - for file in .shardctl/durations.* .shardctl/reach.json; do [ ! -f "$file" ] || cp "$file" .shardctl/planned/; done
  artifacts:
    paths: [.shardctl/planned/]

test:
  stage: test
  tags: [gpu]
  parallel: 2 # As many as the plan has shards.
  # Bytecode and compiled kernels. This is code, so no branch shares it and none may `unprotect` it.
  cache:
    key: shardctl-compiled-gpu-$CI_COMMIT_REF_SLUG-$CI_NODE_INDEX
    paths: [.shardctl/cache/compiled.zip]
    policy: pull-push
  script:
    - python -m pip install --editable .
    - cp .shardctl/planned/* .shardctl/
    - shardctl cache restore
    - shardctl run --shard auto --plan .shardctl/plan.json --gpus auto --timeout 30m
    - shardctl cache save
  artifacts:
    when: always
    paths: [.shardctl/runs/*/*.jsonl]

merge:
  stage: merge
  when: always
  script:
    - shardctl merge --store .shardctl/planned/durations.json --no-update --junit report.xml
  artifacts:
    when: always
    reports:
      junit: report.xml

# Adds this run to the newest store, one pipeline at a time. The job fails, so that GitLab leaves the
# cache as it is, if no test has a result, or if the plan job got the cache and this job did not.
save:
  stage: save
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: always
  allow_failure: true
  resource_group: shardctl-store-gpu
  cache:
    <<: *store
    policy: pull-push
  script:
    - grep -rqs '"event":"result"' .shardctl/runs
    - test -f .shardctl/durations.trend || test ! -f .shardctl/planned/durations.trend
    - if [ -f .shardctl/planned/durations.json ]; then shardctl store copy --store .shardctl/planned/durations.json .shardctl/durations.json; fi
    - shardctl merge --format json >verdict.json || test -s verdict.json
