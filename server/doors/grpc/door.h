// The gRPC door: the native service, KServe's, TensorFlow Serving's, health and reflection. This
// header is all that the rest of the server sees of it.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "access/credentials.h"
#include "server/service/kserve/service.h"
#include "server/service/service.h"

namespace tensormill::grpc_door {

class Door {
 public:
  struct Options {
    access::Tls tls;  // contents; with no certificate, TCP is served in the clear
    // Those that may run a request. A few more never do, so that calls are always accepted.
    int working_threads = 1;
    bool bdp_probe = false;
    double max_connection_seconds = 0;  // 0 is no limit
  };

  static absl::StatusOr<std::unique_ptr<Door>> Open(service::Service& service,
                                                    service::kserve::KServe& kserve,
                                                    const Options& options);

  // Close must have been called, and the engine must be idle.
  virtual ~Door() = default;

  // These take over a connection's descriptor, which does not block.
  virtual void AdoptUnix(int descriptor) = 0;
  virtual void AdoptTcp(int descriptor, int listener) = 0;

  // To be called about ten times a second.
  virtual void Tick() = 0;
  // Cancels the calls that are left. No connection may be adopted after this.
  virtual void Close() = 0;
};

}  // namespace tensormill::grpc_door
