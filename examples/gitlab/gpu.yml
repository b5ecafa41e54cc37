# Copy to .gitlab-ci.yml.
# The plan needs no GPU: once the store holds a GPU run, it goes by that run's tests.
variables:
  # PLACEHOLDER: where your copy of shardctl lives, as a git URL or a file:// path.
  SHARDCTL_COPY: git+https://YOUR-GIT-HOST/YOUR-ORG/shardctl.git

stages: [plan, test, merge, save]

default:
  image: python:3.12
  before_script:
    - python -m pip install "shardctl[gpu] @ $SHARDCTL_COPY"

.store: &store
  key: shardctl-store-gpu
  paths: [.shardctl/durations.*]
  # Lets other branches read what the main branch saved. Whoever can push one can then write it.
  unprotect: true

# Only this job reads the cache. Another pipeline may change it before a shard starts or is retried.
plan:
  stage: plan
  cache:
    <<: *store
    policy: pull
  script:
    - python -m pip install --editable . # Whatever your tests need.
    - shardctl plan --shards 2 --out .shardctl/plan.json
  artifacts:
    paths: [.shardctl/plan.json, .shardctl/durations.*]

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
    - shardctl merge --junit report.xml
  artifacts:
    when: always
    paths: [.shardctl/durations.*]
    reports:
      junit: report.xml

save:
  stage: save
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: always
  dependencies: [merge]
  cache:
    <<: *store
    policy: push
  before_script: []
  script:
    - echo "Saving the store"
