// One request, from its bytes to its reply's.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/engine/request.h"
#include "server/service/catalogue.h"
#include "server/service/metrics.h"
#include "server/service/wire.h"

namespace tensormill::service {

// A protocol's decoder fills in the members.
class Codec {
 public:
  virtual ~Codec() = default;

  // Gets the result once, a failure too, which it encodes as a stream would send it.
  virtual WireWriter Encode(Result& result, double seconds) = 0;

  // The one that the request was decoded with, which holds its pipeline and networks.
  std::shared_ptr<const Catalogue> catalogue;
  absl::StatusOr<Request> request;
  std::string_view op = kUnknownOp;  // for metrics; it outlives the request
  double timeout_seconds = 0;        // from the request's arrival; 0 is none
  bool reply_out_of_order = false;
  bool malformed = false;  // whether the bytes were no such message at all
};

}  // namespace tensormill::service
