// Keeps out callers that lack the server's token. Health and reflection never ask it.
#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"

namespace tensormill::rpc {

class Guard {
 public:
  // With an empty token it admits everyone.
  explicit Guard(std::string token) : token_(std::move(token)) {}

  absl::Status Check(const grpc::ServerContext& context) const;

 private:
  std::string token_;
};

}  // namespace tensormill::rpc
