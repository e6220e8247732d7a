// A network as the engine sees it: something that takes tensors, and answers later.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "kernels/ops/model/network_type.h"
#include "server/engine/request.h"

namespace tensormill {

struct HostTensor {
  TensorType type;
  Block data;
};

struct NetworkCall {
  std::vector<HostTensor> inputs;  // in the network's order, and of types that it takes
  Placement placement = Placement::kAuto;
  int priority = 0;
  Deadline deadline;
};

struct NetworkReply {
  absl::Status status;
  std::vector<HostTensor> outputs;  // in the network's order
  NetworkRun run;
  double queue_seconds = 0;
  // Whether no other call waits for this thread, so that it may do a little more work.
  bool may_borrow_thread = false;
};

struct NetworkState {
  std::string device;   // where an AUTO call would run now; empty while no worker is up
  std::string failure;  // why a worker is not up
  int64_t max_batch = 0;
};

// Thread-safe. Every ModelOp::network in the server is one of these.
class Network : public NetworkType {
 public:
  using Done = absl::AnyInvocable<void(NetworkReply)>;

  // Calls `done` once, from any thread, perhaps before it returns.
  virtual void Submit(NetworkCall call, Done done) = 0;
  virtual NetworkState state() const = 0;
};

inline Network& NetworkOf(const ModelOp& op) { return static_cast<Network&>(*op.network); }

// By name, each network or why it could not be loaded.
using Networks = std::map<std::string, absl::StatusOr<std::shared_ptr<Network>>, std::less<>>;

}  // namespace tensormill
