// The peer: gRPC's generated code and default settings, but for the size limit, and no work.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/array.h"

namespace tensormill::bench {

// Parses each request and gives an empty reply. Returns only if it cannot listen.
absl::Status ServeIdle(const std::string& address);

// A function that asks for the argmax of `x` on axis 1 through gRPC's generated blocking stub, in
// a unary call or on one stream. The message is built here, once, so a call only serializes it.
std::function<absl::Status()> GeneratedArgMax(const std::string& address, const client::Array& x,
                                              bool on_stream);

}  // namespace tensormill::bench
