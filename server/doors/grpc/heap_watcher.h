// Tells admission, from a thread of its own, how much of the heap gRPC's buffers may be taking.
#pragma once

#include <stop_token>
#include <thread>

#include "server/engine/engine.h"

namespace tensormill::grpc_door {

class HeapWatcher {
 public:
  explicit HeapWatcher(Engine& engine)
      : engine_(engine), thread_([this](const std::stop_token& stop) { Watch(stop); }) {}

 private:
  void Watch(const std::stop_token& stop);
  int64_t UnexplainedBytes() const;

  Engine& engine_;
  std::jthread thread_;
};

}  // namespace tensormill::grpc_door
