# Save as .gitlab-ci.yml, beside ovship.yaml. Set OVSHIP_PACKAGE, and HF_TOKEN for gated models, in the project's
# CI/CD variables.
models:
  image: python:3.12-slim
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  parallel:
    matrix:
      - MODEL: [small, medium, large]
  variables:
    REGISTRY: $CI_REGISTRY_IMAGE
    COMMIT: $CI_COMMIT_SHORT_SHA
  script:
    - pip install "$OVSHIP_PACKAGE"
    - printf %s "$CI_REGISTRY_PASSWORD" | ovship login "$CI_REGISTRY" --username "$CI_REGISTRY_USER" --password-stdin
    - ovship build -f ovship.yaml --only "$MODEL" --push --digest-file digests.txt --summary summary.md
  artifacts:
    when: always
    expose_as: models
    paths: [digests.txt, summary.md]
