// Refuses calls when too much of their messages is arriving at once.
//
// A read cannot be paused, and gRPC tells neither a message's size nor how much of it has come. So
// this watches the heap, where gRPC's buffers are. gRPC's own quota would act later and at random:
// it also resets health checks, and closes idle connections.
//
// Arriving is what the heap has grown by since before the waiting reads began, less what is known
// to have settled there. Past the budget, half of the likeliest causes are refused at each look:
// calls that are expected to be large, and calls whose connection is seen busy. The other streams
// go only when gRPC's quota is near, the longest silent first.
#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <thread>

#include "server/rpc/transport.h"

namespace tensormill::rpc {

class Shedder {
 public:
  struct Options {
    int64_t budget_bytes;
    int64_t grpc_quota_bytes;                // larger
    std::function<int64_t()> settled_bytes;  // of the heap
  };

  Shedder(Transport& transport, Options options);

 private:
  void Watch(const std::stop_token& stop);
  int64_t UnexplainedBytes() const;
  bool MayHoldLargeMessageSince(Clock::time_point then) const;
  void Shed(int64_t arriving_bytes);

  Transport& transport_;
  const Options options_;
  std::jthread thread_;
};

}  // namespace tensormill::rpc
