// Serves raw methods from one completion queue. The thread that reads a request may also run it and
// write its reply, while another takes over the polling.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "grpcpp/completion_queue.h"
#include "server/doors/grpc/methods.h"
#include "server/doors/grpc/pollers.h"
#include "server/service/service.h"

namespace tensormill::grpc_door {

class Transport {
 public:
  Transport(std::unique_ptr<grpc::ServerCompletionQueue> queue, service::Service& service)
      : queue_(std::move(queue)), service_(service) {}
  // The gRPC server must have been shut down. Handles what is left in the queue.
  ~Transport() { queue_->Shutdown(); }

  // The gRPC server has started. `methods` outlive this.
  void Serve(std::span<const RawMethod> methods);
  void StartThreads(int count);
  // To be called about ten times a second after that.
  void Tick() { pollers_->Tick(); }

  void AwaitCall(const RawMethod& method);
  grpc::ServerCompletionQueue& queue() const { return *queue_; }
  service::Service& service() const { return service_; }

 private:
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  service::Service& service_;
  std::optional<Pollers> pollers_;
};

}  // namespace tensormill::grpc_door
