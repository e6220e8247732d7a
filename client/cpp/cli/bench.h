// `tensormill bench`: callers that repeat one request.
#pragma once

#include <string>

#include "client/cpp/client.h"

namespace tensormill::cli {

// float32[21, 512, 512]. With `shared`, in that client's shared memory if it has room.
absl::StatusOr<client::Array> RandomLogits(const client::Client* shared);

// A report for people. The first failure ends it, since the figures would then mislead.
absl::StatusOr<std::string> Bench(const client::Client& client, const client::Request& request,
                                  int callers, double seconds);

}  // namespace tensormill::cli
