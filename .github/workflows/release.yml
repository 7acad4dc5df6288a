name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  # Set the repository variable REGISTRY, and the secret REGISTRY_PASSWORD, to publish somewhere else.
  REGISTRY: ${{ vars.REGISTRY || 'ghcr.io' }}

jobs:
  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories

  build:
    needs: advisories
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, arch: amd64}
          - {runner: ubuntu-22.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the binary, its man pages and its completions
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --release --locked
          test "v$(target/release/leasehold --version | cut -d ' ' -f 2)" = "$GITHUB_REF_NAME"
          name=leasehold-$GITHUB_REF_NAME-linux-$ARCH
          mkdir -p "$name/completions"
          cp target/release/leasehold LICENSE README.md "$name"
          "$name/leasehold" man --directory "$name/man"
          for shell in bash fish zsh; do "$name/leasehold" completions "$shell" >"$name/completions/leasehold.$shell"; done
          tar -czf "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.arch }}
          path: "*.tar.gz"
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Build and push the image
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker build --tag "$image" .
          docker run --rm "$image" --version
          docker push "$image"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Join the images, and make the chart and the manifests name them
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          docker buildx imagetools create --tag "$image:$version" "$image:$version-amd64" "$image:$version-arm64"
          sed -i "s|^  repository: leasehold$|  repository: $image|" deploy/helm/leasehold/values.yaml
          helm package deploy/helm/leasehold --destination dist
          scripts/manifests >dist/leasehold.yaml
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
