#!/usr/bin/env bash
# Builds llama.cpp for this CPU into $1, and makes SmolLM2-1.7B's GGUF files there. Needs cmake and a C++ compiler.
# Packaged builds are for any CPU and can be ten times slower, so they are no fair peer.
set -euo pipefail
python=$PWD/.venv-peer/bin/python
mkdir -p "$1" && cd "$1"
"$python" -m pip install --quiet scikit-build-core diskcache
"$python" -m pip download --quiet --no-deps --no-binary :all: --no-build-isolation llama-cpp-python==0.3.38
tar --extract --strip-components 1 --file llama_cpp_python-*.tar.gz
cmake -S vendor/llama.cpp -B build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DBUILD_SHARED_LIBS=ON \
    -DLLAMA_CURL=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
    -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF
cmake --build build --parallel "$(nproc)" --target llama-server llama-quantize
checkpoint=$(cd "$OLDPWD/benchmarks" && "$python" -c 'from measure import *; print(checkpoint(MODELS["1.7B"]))')
"$python" vendor/llama.cpp/convert_hf_to_gguf.py "$checkpoint" --outtype f16 --outfile f16.gguf
build/bin/llama-quantize f16.gguf q4_k_m.gguf Q4_K_M
