# yaml-language-server: $schema=../schemas/build-file.schema.json
defaults:
  platform: linux/amd64
  memory: 4Gi # a model that would not fit fails before its download

models:
  - name: small
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    tags: ${REGISTRY}/small:int8

  - name: medium
    source: HuggingFaceTB/SmolLM2-360M-Instruct
    target: ovms-2025.4
    tags: ${REGISTRY}/medium:int8

  - name: large
    source: HuggingFaceTB/SmolLM2-1.7B-Instruct
    weight_format: int4
    cache_size: 2
    tags:
      - ${REGISTRY}/large:int4
      - ${REGISTRY}/large:${COMMIT:-local}
