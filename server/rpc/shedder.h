// Refuses calls when too much of their messages is arriving at once.
//
// A read cannot be paused, and gRPC tells neither a message's size nor how much of it has come. So
// this watches the heap, where gRPC's buffers are. gRPC's own quota would act later and at random:
// it also resets health checks, and closes idle connections.
#pragma once

#include <cstdint>
#include <stop_token>
#include <thread>

#include "server/rpc/transport.h"

namespace tensormill::rpc {

class Shedder {
 public:
  struct Options {
    int64_t budget_bytes;
    int64_t grpc_quota_bytes;  // larger
  };

  Shedder(Transport& transport, Options options);

 private:
  void Watch(const std::stop_token& stop);
  // False if no large message can be arriving.
  bool Shed(int64_t arriving_bytes);

  Transport& transport_;
  const Options options_;
  std::jthread thread_;
};

}  // namespace tensormill::rpc
