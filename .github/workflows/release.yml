# A tag vX.Y.Z publishes the image, the chart, the plain manifests and the plugin, all under this repository's name.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: The tag is the version of the programs and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          has() { grep -qxF "$1" "$2" || { echo "::error file=$2::expected $1"; exit 1; }; }
          has "version = \"$version\"" Cargo.toml
          has "version: $version" daemonset/chart/Chart.yaml
          has "appVersion: $version" daemonset/chart/Chart.yaml
      - run: rustup update stable
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" integration/lab test

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup update stable
      - run: daemonset/build
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.runner }}
          path: target/dist
          if-no-files-found: error

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v6
        with:
          path: target/dist
          merge-multiple: true
      - name: Name the image
        run: |
          echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - name: Package
        run: |
          daemonset/package "$IMAGE" "$VERSION" target/release-files
          for architecture in amd64 arm64; do
            buildah build --file daemonset/Dockerfile --platform "linux/$architecture" --tag "$IMAGE:$VERSION-$architecture" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.revision=$GITHUB_SHA" target/dist
            tar --create --gzip --mode=755 --file "target/release-files/kubectl-nodewright-linux-$architecture.tar.gz" \
              --directory "target/dist/$architecture" kubectl-nodewright kubectl_complete-nodewright
          done
          cd target/release-files
          sha256sum -- * >../SHA256SUMS
      - name: Publish
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$GH_TOKEN"
          helm registry login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$GH_TOKEN"
          buildah manifest create "$IMAGE:$VERSION"
          for architecture in amd64 arm64; do
            # Every new node pulls it, and this is smaller than gzip.
            buildah push --compression-format zstd --compression-level 19 "$IMAGE:$VERSION-$architecture"
            buildah manifest add "$IMAGE:$VERSION" "docker://$IMAGE:$VERSION-$architecture"
          done
          buildah manifest push --all=false "$IMAGE:$VERSION" "docker://$IMAGE:$VERSION"
          helm push "target/release-files/nodewright-$VERSION.tgz" "oci://$IMAGE/charts"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/release-files/* target/SHA256SUMS
