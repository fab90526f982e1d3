# `buf generate` writes the Go client that examples/go uses. Go builds the plugins, at the versions in its go.mod.
version: v2
clean: true
plugins:
  - local: [go, -C, examples/go, tool, protoc-gen-go]
    out: examples/go/gen
    opt: paths=source_relative
  - local: [go, -C, examples/go, tool, protoc-gen-go-grpc]
    out: examples/go/gen
    opt: paths=source_relative
