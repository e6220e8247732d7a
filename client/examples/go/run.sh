#!/bin/sh
# Generates Go code from proto/ and runs main.go on Debian's Go packages. $1 is the server's address.
set -eu
cd "$(dirname "$0")"
generated=$(mktemp -d)
trap 'rm -r "$generated"' EXIT
mkdir "$generated/src"

package=$(printf 'Mtensormill/v1/%s.proto=tensormill/v1;tensormillv1,' ops service tensor)
protoc -I ../../../proto tensormill/v1/ops.proto tensormill/v1/service.proto tensormill/v1/tensor.proto \
  "--go_out=${package%,}:$generated/src" "--go-grpc_out=${package%,}:$generated/src"
GO111MODULE=off GOPATH=$generated:/usr/share/gocode go run main.go "${1:-127.0.0.1:50051}"
