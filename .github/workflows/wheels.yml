# Builds and tests the release wheels, and keeps them as artifacts. It publishes nothing.
name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
        python: ["3.10", "3.11", "3.12"]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uv python install ${{ matrix.python }}
      - name: Get the CUDA headers
        run: >
          uv pip install --python ${{ matrix.python }} --target /opt/cuda --no-deps
          'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-cccl==13.0.*' 'nvidia-cuda-nvrtc==13.0.*'
          'nvidia-nvtx==13.0.*' 'nvidia-cublas==13.1.*'
      - run: make wheel WHEEL_PYTHON="$(uv python find ${{ matrix.python }})"
        env:
          CUDA_HOME: /opt/cuda/nvidia/cu13
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: dist/*.whl

  # In an image that has Python and little else.
  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
        case:
          - {python: "3.10", wheel: "3.10", extra: cuda12}
          - {python: "3.11", wheel: "3.11", extra: cuda13}
          - {python: "3.12", wheel: "3.12", extra: cuda12}
          - {python: "3.13", wheel: "3.12", extra: cuda13}
    runs-on: ${{ matrix.runner }}
    container: python:${{ matrix.case.python }}-slim-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.case.wheel }}
          path: dist
      - run: tests/wheel/check dist/*.whl ${{ matrix.case.extra }}
