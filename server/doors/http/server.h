// HTTP/1.1 on a few threads, each of which serves many connections. A connection that waits, for
// its caller or for the engine, holds no thread.
#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "access/credentials.h"
#include "server/doors/http/exchange.h"

namespace tensormill::http {

// Thread-safe.
class Server {
 public:
  struct Options {
    int threads = 1;
    // Past this, a new one takes the place of the one that has waited longest for a request.
    size_t max_connections = 1024;
    access::Tls tls;  // contents
  };

  static absl::StatusOr<std::unique_ptr<Server>> Open(service::Service& service,
                                                      std::unique_ptr<Handler> handler,
                                                      const Options& options);
  virtual ~Server() = default;

  // Takes over a TCP connection, which does not block.
  virtual void Adopt(int descriptor) = 0;
  // To be called about ten times a second: applies time limits, and notices callers that have left.
  virtual void Tick() = 0;
  // Cancels the requests, and returns once every connection has ended. None may be adopted after.
  virtual void Close() = 0;
};

}  // namespace tensormill::http
