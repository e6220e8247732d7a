#include "server/rpc/guard.h"

#include "access/credentials.h"

namespace tensormill::rpc {

absl::Status Guard::Check(const grpc::ServerContext& context) const {
  if (token_.empty()) return absl::OkStatus();
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) {
    return absl::UnauthenticatedError("the server needs a token, as `authorization: Bearer TOKEN`");
  }
  if (access::Bears({header->second.data(), header->second.size()}, token_)) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError("the bearer token is not the server's");
}

}  // namespace tensormill::rpc
