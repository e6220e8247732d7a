// What a server says about itself and its models, as the library's structs.
#pragma once

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::client::internal {

absl::StatusOr<ServerInfo> FromWire(const v1::GetServerInfoResponse& reply);
ReloadReport FromWire(const v1::ReloadResponse& reply);

}  // namespace tensormill::client::internal
