# yaml-language-server: $schema=../../schemas/build-file.schema.json
models:
  - name: retrieval
    tags: ${IMAGE:-retrieval:v1}
    sources:
      - name: chat
        source: HuggingFaceTB/SmolLM2-135M-Instruct
      - name: embeddings
        source: sentence-transformers/all-MiniLM-L6-v2
        task: embeddings
      - name: rerank
        source: cross-encoder/ms-marco-MiniLM-L6-v2
        task: rerank
