// The door for Frigate's `zmq` detector, which docs/frigate-detector.md describes.
//
// A model belongs to a connection, and only an upload on that connection gives it one, since a
// name does not tell which file Frigate has. A crop on any other connection gets no reply: Frigate
// then times out, connects anew and shakes hands. Every other crop gets rows, which are zeros if
// anything failed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/doors/frigate/options.h"
#include "server/memory/file.h"
#include "server/networks/repository.h"
#include "server/service/service.h"

namespace tensormill::frigate {

// A ZeroMQ endpoint as --listen would spell it.
absl::StatusOr<std::string> ListenAddressOf(const std::string& endpoint);

// The endpoint's sockets, which listen already.
struct Entrance {
  std::vector<File> sockets;
  bool is_unix = false;
  bool is_loopback = true;
};

// For one caller at a time. It has one thread of its own, which never waits for a load or a
// network.
class Door {
 public:
  static absl::StatusOr<std::unique_ptr<Door>> Open(Options options, Entrance entrance,
                                                    service::Service& service,
                                                    networks::Repository& repository);
  // The engine must be idle by then. Waits for a load that has begun.
  virtual ~Door() = default;

  // No connection is accepted before this.
  virtual absl::Status Start() = 0;
  // Starts no more work, and closes the socket once what has been started is answered.
  virtual void Drain() = 0;
  virtual bool drained() const = 0;
  // Cancels what is left, and closes the socket now.
  virtual void Close() = 0;
};

}  // namespace tensormill::frigate
