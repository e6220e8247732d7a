// One request, from its bytes to its reply's.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/engine/lru_cache.h"
#include "server/engine/request.h"
#include "server/service/metrics.h"
#include "server/service/wire.h"

namespace tensormill::service {

// Steps that were decoded before, by the bytes that they were decoded from. A key starts with a
// letter for its protocol. The same steps then find the same plans.
using StepsCache = LruCache<Steps>;

inline Steps Remember(StepsCache& cache, std::string_view key, std::vector<Step> list) {
  // A number of one byte in a key can become one of eight in a step.
  const auto bytes = static_cast<int64_t>(list.size() * sizeof(Step) + 8 * key.size());
  Steps steps(std::move(list));
  cache.Insert(key, steps, bytes);
  return steps;
}

// A protocol's decoder fills in the members.
class Codec {
 public:
  virtual ~Codec() = default;

  // Gets the result once, a failure too, which it encodes as a stream would send it.
  virtual WireWriter Encode(Result& result, double seconds) = 0;

  absl::StatusOr<Request> request;
  std::string_view op = kUnknownOp;  // for metrics; it outlives the request
  double timeout_seconds = 0;        // from the request's arrival; 0 is none
  bool reply_out_of_order = false;
  bool malformed = false;  // whether the bytes were no such message at all
};

}  // namespace tensormill::service
